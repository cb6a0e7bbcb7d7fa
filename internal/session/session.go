package session

import (
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
)

type phase uint8

const (
	handshaking phase = iota
	loggingIn
	chatting
	// The relay has sent its close frame, and reads on until the client's.
	parting   // messages still take effect
	dismissed // only pongs do
	deaf      // nothing does
	closed
)

// hold is why a session's input is paused.
type hold uint8

const (
	running  hold = iota
	working       // a worker has its message
	settling      // its messages are on their way to a socket or the store
	draining      // its replies are waiting for the peer
)

// session is one socket. It is most of what an idle socket costs, so rare state lives in transfers.
type session struct {
	hub  *Hub
	conn *loop.Conn

	// Input.
	decoder   frame.Decoder
	partial   *loop.Buffer // the request head, or the message, so far
	flood     limiter.Bucket
	heldSince time.Duration
	receipt   []byte // the pong that is due when settling ends

	// Output.
	replies *loop.Buffer // frames other than mail
	mailDue time.Duration

	// Identity.
	login  *gate.Login
	socket *router.Socket
	sender router.Sender

	transfers *transfers

	// deadline ends every phase but chatting. There it is when to look at the partial message and
	// the unsent output, or 0.
	deadline    time.Duration
	probedAt    time.Duration // of the last keep-alive ping
	undelivered int32         // output that the peer had not taken by then
	jitter      uint8
	phase       phase
	hold        hold
}

// transfers is the state of files and long frames.
type transfers struct {
	upload
	inline
	listing
	long []*longFrame
}

func (s *session) needTransfers() *transfers {
	if s.transfers == nil {
		s.transfers = new(transfers)
	}
	return s.transfers
}

func (s *session) pause(why hold) {
	s.hold, s.heldSince = why, s.conn.Now()
	s.conn.Pause()
}

func (s *session) resume() {
	s.hold = running
	s.flood.CreditTime(s.conn.Now(), s.conn.Now()-s.heldSince)
	s.conn.Resume()
	if s.transfers != nil && s.transfers.unfinished {
		s.conn.Poke()
	}
}

func (s *session) dropPartial() {
	s.conn.Budget().Return(s.partial)
	s.partial = nil
}
