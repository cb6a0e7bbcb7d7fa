package session

import (
	"context"
	"errors"
	"slices"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// listingPiece is how many bytes of offers are read from the store at a time.
const listingPiece = 64 << 10

func (s *session) requestFile(m *proto.Message) {
	source, id, messageID := s.hub.Files, s.sender.ID, slices.Clone(m.MessageID)
	s.await(s.hub.chores, func(ctx context.Context) func() {
		var answer []byte
		switch grant, err := source.Grant(ctx, id, messageID); {
		case err == nil:
			answer = proto.AppendFileToken(nil, messageID, grant.Token, grant.Size, grant.Expires)
		case errors.Is(err, store.ErrNotFound):
			answer = proto.AppendFileError(nil, messageID, "no such file is waiting for you")
		default:
			// Not FILE_ERROR, which tells the app that the file is gone.
			answer = proto.AppendError(nil, store.ErrUnavailable.Error())
		}
		return func() { s.reply(answer) }
	})
}

func (s *session) fileReceived(m *proto.Message) {
	source, socket, id, messageID := s.hub.Files, s.socket, s.sender.ID, slices.Clone(m.MessageID)
	s.await(s.hub.chores, func(ctx context.Context) func() {
		claim, err := source.Claim(ctx, id, messageID)
		if err == nil {
			socket.Remove(claim.Seq)
			source.Nudge()
		} else if !errors.Is(err, store.ErrNotFound) {
			return func() { s.replyError(store.ErrUnavailable) }
		}
		return nil
	})
}

// listing is an answer to REQUEST_PENDING_FILES that goes on at the reader's pace.
type listing struct {
	after      store.Seq
	unfinished bool
}

func (s *session) listFiles() {
	if s.transfers != nil {
		s.transfers.listing = listing{}
	}
	s.listFilesAfter(0)
}

func (s *session) listFilesAfter(after store.Seq) {
	source, id := s.hub.Files, s.sender.ID
	s.await(s.hub.chores, func(ctx context.Context) func() {
		offers, more, err := source.Offers(ctx, id, after, listingPiece)
		if err != nil {
			return func() { s.replyError(store.ErrUnavailable) }
		}
		return func() {
			for i := range offers {
				s.reply(router.AppendOffer(nil, &offers[i]))
			}
			if more {
				s.needTransfers().listing = listing{after: offers[len(offers)-1].Seq, unfinished: true}
			}
		}
	})
}

func (s *session) continueListing() {
	l := &s.transfers.listing
	if l.unfinished && s.phase == chatting && s.hold == running && s.conn.Unsent() == 0 && !s.midFrame() {
		l.unfinished = false
		s.listFilesAfter(l.after)
	}
}
