//go:build linux

package crowd

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	noBatch history.BatchID = -1
	forever history.Time    = math.MaxInt64
	// farewell is how long a phone waits for the answer to its close frame.
	farewell = 2 * time.Second
)

var errOversized = errors.New("the relay sent a frame larger than any message")

// socket is one login of a phone. It reads frames by itself, since it has to know just which mail
// each of its pongs confirms.
type socket struct {
	*phone
	conn *client.Conn
	node *stage.Node
	id   history.SocketID

	// Guarded by the crowd's lock.
	batch       history.BatchID   // waiting for its receipt
	unconfirmed []int             // arrivals
	ping        []byte            // the latest that has no pong yet
	pinged      int               // how many of unconfirmed came before it
	offers      map[string]*offer // by message id
	doomed      bool              // the phone has given the socket up

	deafUntil, muteUntil, diesAt history.Time
}

// pastLocked tells whether a mishap that was to last until t is over.
func (s *socket) pastLocked(t history.Time) bool {
	return t != forever && (s.crowd.Now() >= t || s.crowd.calm.Load())
}

func (s *socket) resetLocked() {
	s.doomed, s.deafUntil, s.muteUntil, s.diesAt = true, 0, forever, 0
	stage.Reset(s.conn.NetConn())
}

// leave closes in good order. No pong may follow a close frame, so what is unconfirmed is lost.
func (s *socket) leave() {
	s.crowd.mu.Lock()
	s.doomed, s.muteUntil, s.diesAt = true, forever, s.crowd.Now()+farewell
	s.crowd.mu.Unlock()
	_ = s.conn.WriteFrame(ws.OpClose, true, ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
}

// listen reads until the socket ends.
func (s *socket) listen(ctx context.Context) {
	defer s.end()
	defer context.AfterFunc(ctx, func() { stage.Reset(s.conn.NetConn()) })()
	wire := bufio.NewReader(io.MultiReader(bytes.NewReader(s.conn.Buffered()), s.conn.NetConn()))
	for {
		listening := time.Now()
		frame, err := readFrame(wire)
		silence := time.Since(listening)
		for s.deaf(silence) && stage.Sleep(ctx, step) {
			continue
		}
		if errors.Is(err, errOversized) {
			s.crowd.fail(fmt.Errorf("socket %d: %w", s.id, err))
		}
		if err != nil {
			return
		}
		switch frame.Header.OpCode {
		case ws.OpText:
			s.take(ctx, frame.Payload)
		case ws.OpPing:
			s.notePing(frame.Payload)
			s.answer()
		case ws.OpPong:
			s.noteReceipt()
		case ws.OpClose:
			if code, reason := ws.ParseCloseFrameData(frame.Payload); code.In(ws.StatusCodeRange{Min: 1002, Max: 1009}) {
				s.crowd.fail(fmt.Errorf("socket %d kept the protocol, but was closed with %d %q", s.id, code, reason))
			}
			return
		}
	}
}

// readFrame takes nothing larger than the crowd sends over a socket.
func readFrame(wire io.Reader) (frame ws.Frame, err error) {
	if frame.Header, err = ws.ReadHeader(wire); err != nil {
		return frame, err
	}
	if frame.Header.Length > proto.MinFile {
		return frame, errOversized
	}
	frame.Payload = make([]byte, frame.Header.Length)
	_, err = io.ReadFull(wire, frame.Payload)
	return frame, err
}

// deaf records how long a read took, and tells whether the phone has to leave its outcome alone for now.
func (s *socket) deaf(silence time.Duration) bool {
	s.crowd.mu.Lock()
	defer s.crowd.mu.Unlock()
	record := &s.crowd.record.Sockets[s.id]
	record.Silence = max(record.Silence, silence)
	return s.deafUntil != 0 && (s.doomed || !s.pastLocked(s.deafUntil))
}

func (s *socket) end() {
	c := s.crowd
	c.mu.Lock()
	defer c.mu.Unlock()
	s.resetLocked()
	c.record.Sockets[s.id].Ended = c.Now()
	s.sockets = slices.DeleteFunc(s.sockets, func(other *socket) bool { return other == s })
}

func (s *socket) notePing(payload []byte) {
	s.crowd.mu.Lock()
	defer s.crowd.mu.Unlock()
	s.ping, s.pinged = append([]byte{}, payload...), len(s.unconfirmed)
}

// answer sends the pong that is due, if the phone is able to.
func (s *socket) answer() {
	c := s.crowd
	c.mu.Lock()
	ping := s.ping
	if ping == nil || s.idle || !s.pastLocked(s.muteUntil) {
		c.mu.Unlock()
		return
	}
	for _, arrival := range s.unconfirmed[:s.pinged] {
		c.confirmLocked(arrival)
	}
	s.ping, s.unconfirmed = nil, s.unconfirmed[s.pinged:]
	c.mu.Unlock()
	_ = s.conn.WriteFrame(ws.OpPong, true, ping)
}

func (c *Crowd) confirmLocked(arrival int) {
	c.stirred = c.Now()
	c.record.Arrivals[arrival].Confirmed = c.stirred
}

func (s *socket) noteReceipt() {
	c := s.crowd
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.batch != noBatch {
		c.record.Batches[s.batch].Receipted, s.batch = c.Now(), noBatch
	}
}

func (s *socket) take(ctx context.Context, payload []byte) {
	c := s.crowd
	var m client.Incoming
	if err := json.Unmarshal(payload, &m); err != nil {
		c.fail(fmt.Errorf("socket %d was sent %.200q: %w", s.id, payload, err))
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch m.Type {
	case "NEW_MESSAGE":
		id := numberOf(m.Envelope)
		s.unconfirmed = append(s.unconfirmed, s.arriveLocked(m.SenderID, history.Arrival{
			Message: id, Size: int32(len(m.Envelope)), Damaged: m.Envelope != envelope(id, len(m.Envelope)),
		}))
	case "FILE_OFFER":
		if s.offers[m.MessageID] == nil {
			s.offers[m.MessageID] = &offer{arrival: s.arriveLocked(m.SenderID, history.Arrival{Message: numberOf(m.Meta), Size: int32(m.Size)})}
			c.running.Go(func() { s.request(ctx, m.MessageID) })
		}
	case "FILE_TOKEN":
		c.running.Go(func() { s.download(ctx, m.MessageID, m.Token) })
	case "FILE_ERROR":
		s.refusedLocked(m.MessageID)
	case "ERROR":
		if s.batch != noBatch {
			c.record.Batches[s.batch].Errors = append(c.record.Batches[s.batch].Errors, m.Message)
		}
	}
}

// arriveLocked records an arrival, and returns its index.
func (s *socket) arriveLocked(sender string, a history.Arrival) int {
	c := s.crowd
	from, known := c.users[sender]
	if !known {
		from = history.Nobody
	}
	a.Socket, a.From, a.At = s.id, from, c.Now()
	c.record.Arrivals, c.stirred = append(c.record.Arrivals, a), a.At
	return len(c.record.Arrivals) - 1
}
