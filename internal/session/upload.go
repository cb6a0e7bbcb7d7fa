package session

import (
	"bytes"
	"context"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
)

const (
	// spoolPiece is how much of an upload collects in memory between visits to a worker.
	spoolPiece = 384 << 10
	// maxEscaped is the most that a message holds in memory because its escapes may keep it from
	// being a file.
	maxEscaped = 2 * proto.MinFile
)

// upload is a message that is too long, or too slow, to wait in memory.
type upload struct{ spooled *files.Upload }

func (s *session) uploading() bool { return s.transfers != nil && s.transfers.spooled != nil }

func (s *session) hasPlus() bool {
	return s.hub.Router.HasPlus(s.socket.Standing(), s.conn.Wall().Unix())
}

// outgrewMemory tells whether the partial message, which has just grown, belongs in the spool.
func (s *session) outgrewMemory(growth int) bool {
	switch text := s.partial.Bytes; {
	case s.uploading():
		return len(text) >= spoolPiece
	case len(text) >= proto.MinFile && len(text)-growth < proto.MinFile:
		return len(text)-bytes.Count(text, []byte(`\`)) >= proto.MinFile
	default:
		return len(text) >= maxEscaped
	}
}

// onEscapedMessage takes a whole message that is as long as a file, but may not be one.
func (s *session) onEscapedMessage(scanner *proto.Scanner) {
	budget := s.conn.Budget()
	scanned := budget.Append(nil, s.partial.Bytes) // Scan may rewrite it
	defer budget.Return(scanned)
	m, err := scanner.Scan(scanned.Bytes)
	if err != nil || m.BodySize >= proto.MinFile {
		s.spool(true)
		return
	}
	s.dropPartial()
	s.dispatch(m)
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
