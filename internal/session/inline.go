package session

import (
	"context"
	"errors"
	"time"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/store"
)

// inlineRetry is the pause after the store has failed to yield an inline file.
const inlineRetry = 10 * time.Second

// inline is the delivery of files that the app can only take as one NEW_MESSAGE, one at a time.
type inline struct {
	wanted   bool // one may be waiting
	underWay bool // from the look in the store until the removal
	seq      store.Seq
	ping     uint32        // confirms it; 0 until it is written
	retryAt  time.Duration // 0 if none is waiting for its time
}

func (s *session) wantInline() {
	s.needTransfers().wanted = true
	s.checkInline()
}

// checkInline takes the next step, if the pong or the time for it has come.
func (s *session) checkInline() {
	in := &s.transfers.inline
	if in.ping != 0 && s.socket.Answered(in.ping) {
		in.ping = 0
		s.removeInline(in)
	}
	if in.retryAt > s.conn.Now() {
		s.conn.WakeAt(in.retryAt)
	} else if in.retryAt != 0 {
		in.retryAt, in.wanted = 0, true
	}
	if in.wanted && !in.underWay && s.phase == chatting && s.socket.Newest() {
		in.wanted, in.underWay = false, true
		s.openInline(in)
	}
}

func (s *session) openInline(in *inline) {
	source, id := s.hub.Files, s.sender.ID
	s.background(s.hub.chores, func(ctx context.Context) func() {
		file, retryAt, err := source.NextInline(ctx, id)
		return func() {
			if err == nil {
				s.sendInline(in, file)
				return
			}
			in.underWay = false
			if !errors.Is(err, store.ErrNotFound) {
				in.retryAt = s.conn.Now() + inlineRetry
			} else if retryAt != 0 {
				in.retryAt = s.conn.Now() + max(time.Unix(retryAt, 0).Sub(s.conn.Wall()), time.Second)
			}
			s.checkInline()
		}
	})
}

func (s *session) sendInline(in *inline, file *files.Inline) {
	in.seq = file.Seq
	s.sendLong(file, file.Length, func() {
		s.flood.Credit(1)
		in.ping = s.ping()
	})
}

func (s *session) removeInline(in *inline) {
	source, socket, seq := s.hub.Files, s.socket, in.seq
	s.background(s.hub.chores, func(context.Context) func() {
		socket.Remove(seq)
		source.Nudge()
		return func() {
			in.underWay = false
			s.wantInline()
		}
	})
}
