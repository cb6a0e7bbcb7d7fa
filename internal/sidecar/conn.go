package sidecar

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
)

// conn is a connection whose writes time out only when they make no progress. The goroutine that
// serves it owns it; others may close the embedded Conn.
type conn struct {
	net.Conn
	server *Server

	// Guarded by the server's lock.
	waiting  *list.Element
	occupant *limiter.Address // whom the request under way counts against

	request  *Request // from its head until its answer is written
	unread   bool     // the peer may still be sending what was refused
	hijacked bool     // deadlines are the new owner's
	drained  bool     // reads end with what is buffered
}

func (c *conn) endRequest() {
	if r := c.request; r != nil {
		c.request = nil
		for _, f := range r.cleanups {
			f()
		}
	}
}

func (c *conn) Read(p []byte) (int, error) {
	if c.drained {
		return 0, io.EOF
	}
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if c.hijacked {
		return c.Conn.Write(p)
	}
	n, err := c.persist(func() (int64, error) {
		n, err := c.Conn.Write(p)
		p = p[n:]
		return int64(n), err
	})
	return int(n), err
}

// ReadFrom keeps sendfile for a part of a file.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	if part, ok := r.(*io.LimitedReader); ok {
		socket, canSend := c.Conn.(io.ReaderFrom)
		if _, isFile := part.R.(*os.File); isFile && canSend {
			return c.persist(func() (int64, error) { return socket.ReadFrom(part) })
		}
	}
	return io.Copy(struct{ io.Writer }{c}, r)
}

// persist resumes a write after each timeout, unless it has got nowhere since the one before.
func (c *conn) persist(write func() (int64, error)) (total int64, err error) {
	for {
		if err := c.SetWriteDeadline(time.Now().Add(c.server.limits.stall)); err != nil {
			return total, err
		}
		n, err := write()
		total += n
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return total, err
		}
	}
}

// Close first drains what was refused, since closing with unread input resets the connection.
func (c *conn) Close() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok && c.unread && socket.CloseWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(c.server.limits.linger))
		_, _ = io.CopyN(io.Discard, c.Conn, proto.MaxWireMessage)
	}
	return c.Conn.Close()
}

// turnAway does not block: the answer fits any socket's buffer.
func (c *conn) turnAway() {
	const body = `{"error":"the relay is serving too many requests"}`
	_, _ = fmt.Fprintf(c.Conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nContent-Length: %d\r\n"+
		"Retry-After: 5\r\nConnection: close\r\n\r\n%s", len(body), body)
	_ = c.Conn.Close()
}
