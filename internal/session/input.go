package session

import (
	"errors"
	"sync"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
)

// scanners are borrowed for one read at a time.
var scanners = sync.Pool{New: func() any { return new(proto.Scanner) }}

// Read implements loop.Handler.
func (s *session) Read(input []byte) int {
	used := 0
	if s.phase == handshaking {
		used = s.readHead(input)
	}
	scanner := scanners.Get().(*proto.Scanner)
	for used < len(input) && s.hold == running && s.phase < deaf {
		limit := int64(proto.MaxWireMessage)
		if s.socket == nil {
			limit = proto.MaxLoginMessage
		}
		event, n, err := s.decoder.Next(input[used:], limit)
		used += n
		if err != nil {
			s.onViolation(err)
			break
		}
		switch event.Kind {
		case frame.Text:
			s.onText(event, scanner)
		case frame.Pong:
			s.onPong(event.Payload)
		case frame.Ping:
			s.onPing(event.Payload)
		case frame.Close:
			s.onClose(event.Code)
		}
	}
	scanners.Put(scanner)
	if s.phase >= deaf {
		return len(input)
	}
	return used
}

// spend takes tokens from the flood guard, and ends the session if there are too few.
func (s *session) spend(tokens int) bool {
	if s.flood.Take(s.conn.Now(), tokens) {
		return true
	}
	s.end(flooded)
	return false
}

func (s *session) onText(piece frame.Event, scanner *proto.Scanner) {
	if s.phase >= dismissed || piece.First && !s.spend(1) {
		return
	}
	if piece.First && piece.Last {
		s.onMessage(piece.Payload, scanner)
		return
	}
	s.partial = s.conn.Budget().Append(s.partial, piece.Payload)
	length := s.partial.Len()
	switch {
	case s.outgrewMemory(len(piece.Payload)) || piece.Last && s.uploading():
		s.spool(piece.Last)
	case piece.Last && length >= proto.MinFile:
		s.onEscapedMessage(scanner)
	case piece.Last:
		whole := s.partial
		s.partial = nil
		defer s.conn.Budget().Return(whole)
		s.onMessage(whole.Bytes, scanner)
	case length <= loop.Allowance:
	case s.conn.Budget().Spent():
		s.spool(false)
	default:
		s.reviewSoon()
	}
}

// onMessage takes a whole message that is too short to be a file.
func (s *session) onMessage(text []byte, scanner *proto.Scanner) {
	if s.socket == nil {
		s.stepLogin(text)
		return
	}
	m, err := scanner.Scan(text)
	if err != nil {
		s.refuse(m, err)
		return
	}
	s.dispatch(m)
}

// onPing answers with the sender's receipt, once all its earlier messages have taken effect.
func (s *session) onPing(payload []byte) {
	if s.phase >= parting || !s.spend(1) {
		return
	}
	s.receipt = frame.AppendPong(nil, payload)
	s.settle()
}

// settle pauses the input until the session's messages have taken effect.
func (s *session) settle() {
	if s.hub.Router.Await(&s.sender) {
		s.sendReceipt()
	} else {
		s.pause(settling)
	}
}

func (s *session) sendReceipt() {
	s.reportRefusals()
	if s.receipt != nil {
		s.queue(s.receipt)
		s.receipt = nil
	}
}

func (s *session) onPong(payload []byte) {
	if s.socket == nil || !s.socket.Confirm(payload) {
		s.spend(1)
	} else if s.transfers != nil {
		s.checkInline()
	}
}

func (s *session) onClose(code frame.Code) {
	s.sayGoodbye(code)
	s.phase = deaf
	s.conn.Finish()
}

func (s *session) onViolation(err error) {
	code := frame.ProtocolError
	if violation, ok := errors.AsType[*frame.Violation](err); ok {
		code = violation.Code
	}
	s.hub.ended[brokeProtocol].Add(1)
	s.sayGoodbye(code)
	if s.phase != closed {
		s.phase = deaf
	}
}
