package session

import (
	"context"
	"io"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
)

// longPiece is how much of a long frame is read from storage at a time.
const longPiece = 128 << 10

// longFrame is one text frame that is streamed from storage, since the app cannot take fragments.
// While it is being written, replies wait and mail goes to the store.
type longFrame struct {
	text   io.ReadCloser
	length int64
	sent   func() // may be nil

	begun   bool
	unread  int64
	reading bool // a worker has text
	piece   *loop.Buffer
}

// sendLong queues a frame of exactly length bytes, and closes text when it is done with it.
func (s *session) sendLong(text io.ReadCloser, length int64, sent func()) {
	t := s.needTransfers()
	t.long = append(t.long, &longFrame{text: text, length: length, unread: length, sent: sent})
	if s.phase == closed {
		s.dropLong()
	}
	s.conn.Poke()
}

// midFrame tells whether a long frame is partly written.
func (s *session) midFrame() bool {
	return s.transfers != nil && len(s.transfers.long) > 0 && s.transfers.long[0].begun
}

func (s *session) fillLong(out []byte) []byte {
	t := s.transfers
	if len(t.long) == 0 {
		return out
	}
	f := t.long[0]
	if !f.begun {
		if s.phase != chatting || !s.socket.Occupy() {
			return out
		}
		f.begun = true
		out = frame.AppendTextHeader(s.fillReplies(out), int(f.length))
	}
	if f.piece != nil && s.conn.Unsent() == 0 {
		out = append(out, f.piece.Bytes...)
		s.conn.Budget().Return(f.piece)
		f.piece = nil
	}
	switch {
	case f.piece != nil || f.reading:
	case f.unread > 0:
		s.readPiece(f)
	default:
		t.long = t.long[1:]
		s.discardLong(f)
		s.socket.Vacate()
		s.conn.Poke()
		if f.sent != nil {
			f.sent()
		}
	}
	return out
}

func (s *session) readPiece(f *longFrame) {
	length := int64(longPiece)
	if s.conn.Budget().Spent() {
		length = loop.Allowance
	}
	length = min(length, f.unread)
	piece := s.conn.Budget().Borrow(int(length))
	piece.Bytes = piece.Bytes[:length]
	f.reading, f.unread = true, f.unread-length
	s.background(s.hub.chores, func(context.Context) func() {
		_, err := io.ReadFull(f.text, piece.Bytes)
		return func() {
			f.reading, f.piece = false, piece
			switch {
			case s.phase == closed:
				s.discardLong(f)
			case err != nil:
				s.drop(failed) // half a frame cannot be taken back
			default:
				s.conn.Poke()
			}
		}
	})
}

func (s *session) dropLong() {
	for _, f := range s.transfers.long {
		if !f.reading {
			s.discardLong(f)
		}
	}
	s.transfers.long = nil
}

func (s *session) discardLong(f *longFrame) {
	s.conn.Budget().Return(f.piece)
	f.piece = nil
	if text := f.text; text != nil {
		f.text = nil
		s.hub.chores.submit(func(context.Context) { _ = text.Close() })
	}
}
