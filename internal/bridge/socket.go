package bridge

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// Path is where a relay accepts links.
const Path = "/bridge"

// socket is a WebSocket's binary messages as one stream of bytes. One goroutine may read while
// others write.
type socket struct {
	net.Conn
	side      ws.State
	reader    wsutil.Reader
	inMessage bool

	writing sync.Mutex
	out     frameBuffer
}

type frameBuffer []byte

func (f *frameBuffer) Write(p []byte) (int, error) {
	*f = append(*f, p...)
	return len(p), nil
}

func newSocket(conn net.Conn, source io.Reader, side ws.State) *socket {
	s := &socket{Conn: conn, side: side}
	s.reader = wsutil.Reader{Source: bufio.NewReaderSize(source, 16<<10), State: side, OnIntermediate: s.control}
	return s
}

// linkURL takes a relay's address as its users know it, or that of its bridge.
func linkURL(address string) string {
	u, _ := url.Parse(address) // the settings have checked it
	u.Scheme = strings.Replace(u.Scheme, "http", "ws", 1)
	base := strings.TrimRight(u.Path, "/")
	if !strings.HasSuffix(base, Path) {
		base = strings.TrimSuffix(base, "/ws") + Path
	}
	u.Path, u.RawPath = base, ""
	return u.String()
}

func dialSocket(ctx context.Context, address string) (*socket, error) {
	conn, buffered, _, err := ws.Dialer{Timeout: handshakeTime}.Dial(ctx, linkURL(address))
	switch {
	case err != nil:
		return nil, err
	case buffered != nil:
		return newSocket(conn, buffered, ws.StateClientSide), nil
	}
	return newSocket(conn, conn, ws.StateClientSide), nil
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		if s.inMessage {
			n, err := s.reader.Read(p)
			if errors.Is(err, io.EOF) {
				s.inMessage, err = false, nil
			}
			if n > 0 || err != nil || len(p) == 0 {
				return n, err
			}
			continue
		}
		header, err := s.reader.NextFrame()
		if err == nil && header.OpCode.IsControl() {
			err = s.control(header, &s.reader)
		} else {
			s.inMessage = err == nil
		}
		if err != nil {
			return 0, err
		}
	}
}

// control answers what a proxy may send.
func (s *socket) control(header ws.Header, payload io.Reader) error {
	data, err := io.ReadAll(payload)
	switch {
	case err != nil:
		return err
	case header.OpCode == ws.OpClose:
		return net.ErrClosed
	case header.OpCode == ws.OpPing:
		return s.send(ws.OpPong, data)
	}
	return nil
}

func (s *socket) Write(p []byte) (int, error) {
	if err := s.send(ws.OpBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *socket) send(op ws.OpCode, payload []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.out = s.out[:0]
	_ = wsutil.WriteMessage(&s.out, s.side, op, payload) // a frameBuffer never fails
	_, err := s.Conn.Write(s.out)
	return err
}
