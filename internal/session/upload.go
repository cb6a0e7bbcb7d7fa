package session

import (
	"context"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
)

// spoolPiece is how much of an upload collects in memory between visits to a worker.
const spoolPiece = 384 << 10

// upload is a message that is too long, or too slow, to wait in memory.
type upload struct{ spooled *files.Upload }

func (s *session) uploading() bool { return s.transfers != nil && s.transfers.spooled != nil }

func (s *session) hasPlus() bool {
	return s.hub.Router.HasPlus(s.socket.Standing(), s.conn.Wall().Unix())
}

// spool moves the partial message to the upload. last tells that the message is now complete.
func (s *session) spool(last bool) {
	t := s.needTransfers()
	if t.spooled == nil {
		t.spooled = s.hub.Files.Begin(s.sender.Payer, s.hasPlus())
	}
	spooled, piece, budget := t.spooled, s.partial, s.conn.Budget()
	s.partial = nil
	s.await(s.hub.chores, func(context.Context) func() {
		_, _ = spooled.Write(piece.Bytes) // End repeats the error
		budget.Return(piece)
		if !last {
			return nil
		}
		m, err := spooled.End()
		return func() { s.onUploaded(m, err) }
	})
}

func (s *session) onUploaded(m *proto.Message, err error) {
	switch {
	case err != nil:
		s.refuse(m, err)
	case m.BodySize < proto.MinFile || m.Type == proto.NukeRecipient:
		s.dispatch(m)
	case m.Type == proto.PostStory:
		s.postUploadedStory(m)
	case m.Type == proto.SendMessage || m.Type == proto.BroadcastGroupMessage:
		if members, ok := s.members(m); ok {
			s.sendFile(m, members)
			return
		}
	}
	s.dropUpload()
}

func (s *session) sendFile(m *proto.Message, members []proto.ID) {
	spooled, sender := s.transfers.spooled, s.sender.ID
	s.transfers.spooled = nil
	s.await(s.hub.chores, func(ctx context.Context) func() {
		defer spooled.Close()
		if err := spooled.Send(ctx, m, sender, members); err != nil {
			return func() { s.replyError(err) }
		}
		return nil
	})
}

func (s *session) dropUpload() {
	if spooled := s.transfers.spooled; spooled != nil {
		s.transfers.spooled = nil
		s.hub.chores.submit(func(context.Context) { spooled.Close() })
	}
}
