package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
)

// minRead is small because a benchmark holds thousands of idle connections.
const minRead = 1 << 10

var errTooLong = fmt.Errorf("the relay sent a message over %d MB", proto.MaxWireMessage>>20)

// Next returns the next message, answering pings on the way. After a timeout, which matches
// os.ErrDeadlineExceeded, nothing is lost and it may be called again. A close frame is a *CloseError.
func (c *Conn) Next(timeout time.Duration) (Incoming, error) {
	if err := c.readUntil(timeout, func() bool { return len(c.inbox) > 0 }); err != nil {
		return Incoming{}, err
	}
	got := Incoming{Raw: c.inbox[0]}
	c.inbox[0], c.inbox = nil, c.inbox[1:]
	c.returned++
	if err := json.Unmarshal(got.Raw, &got); err != nil {
		return got, fmt.Errorf("read the relay's message: %w", err)
	}
	if got.Type == "NEW_MESSAGE" || got.Type == "FILE_OFFER" {
		c.lastMail = c.returned
	}
	return got, nil
}

// Sync pings and waits for the pong, by which the relay says that everything sent before has taken
// effect. Messages that arrive meanwhile are kept for Next.
func (c *Conn) Sync(timeout time.Duration) error {
	c.pings++
	c.ponged = false
	if err := c.WriteFrame(ws.OpPing, true, c.pingPayload()); err != nil {
		return err
	}
	return c.readUntil(timeout, func() bool { return c.ponged })
}

// Confirm returns once the relay knows that the mail which Next has returned has arrived. Until then
// it may come again on another socket: Next stops short of the ping behind it.
func (c *Conn) Confirm(timeout time.Duration) error {
	if err := c.readUntil(timeout, func() bool { return c.confirmed >= c.lastMail }); err != nil {
		return err
	}
	return c.Sync(timeout)
}

func (c *Conn) pingPayload() []byte { return strconv.AppendUint([]byte("sync "), c.pings, 10) }

func (c *Conn) readUntil(timeout time.Duration, done func() bool) error {
	// This fails only on a closed connection, which the read reports after what is buffered.
	_ = c.conn.SetReadDeadline(time.Now().Add(timeout))
	defer func() { _ = c.conn.SetReadDeadline(time.Time{}) }()
	for !done() {
		if c.closed != nil {
			return c.closed
		}
		header, payload, err := c.readFrame()
		if err == nil {
			err = c.handle(header, payload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readFrame consumes nothing until a frame is whole. The payload lasts until the next call.
func (c *Conn) readFrame() (ws.Header, []byte, error) {
	for {
		rest := bytes.NewReader(c.unread.Bytes())
		header, err := ws.ReadHeader(rest)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		case err != nil:
			return header, nil, err
		case header.Length > int64(proto.MaxWireMessage-len(c.fragments)):
			return header, nil, errTooLong
		case header.Length <= int64(rest.Len()):
			c.unread.Next(c.unread.Len() - rest.Len())
			return header, c.unread.Next(int(header.Length)), nil
		}

		c.unread.Grow(minRead)
		room := c.unread.AvailableBuffer()
		n, err := c.conn.Read(room[:cap(room)])
		c.unread.Write(room[:n])
		if n == 0 && err != nil {
			return header, nil, err
		}
	}
}

// handle ignores failed replies: the frames that have arrived still count, and a read reports the end.
func (c *Conn) handle(header ws.Header, payload []byte) error {
	state := ws.StateClientSide
	if c.fragments != nil {
		state |= ws.StateFragmented
	}
	if err := ws.CheckHeader(header, state); err != nil {
		return err
	}
	switch header.OpCode {
	case ws.OpPing:
		if !c.Mute.Load() {
			_ = c.WriteFrame(ws.OpPong, true, payload)
			c.confirmed = c.returned + len(c.inbox)
		}
	case ws.OpPong:
		c.ponged = c.ponged || bytes.Equal(payload, c.pingPayload())
	case ws.OpClose:
		c.closed = &CloseError{Code: frame.NoStatus}
		if code, reason := ws.ParseCloseFrameData(payload); !code.Empty() {
			c.closed = &CloseError{frame.Code(code), reason}
		}
		_ = c.WriteFrame(ws.OpClose, true, payload[:min(2, len(payload))])
	case ws.OpBinary:
		return errors.New("the relay sent a binary message")
	default:
		if c.fragments == nil {
			c.fragments = make([]byte, 0, len(payload))
		}
		if c.fragments = append(c.fragments, payload...); header.Fin {
			c.inbox, c.fragments = append(c.inbox, c.fragments), nil
		}
	}
	return nil
}
