package loop

import (
	"errors"

	"golang.org/x/sys/unix"
)

// writeRoom is how much a handler can Fill without allocating.
const writeRoom = 1 << 20

// writeAll makes the round's one write to each socket that was poked.
func (l *eventLoop) writeAll(poked []*Conn) {
	used := 0
	for _, c := range poked {
		c.poked.Store(false)
		if c.unsent != nil {
			c.drain()
		}
		if c.closed {
			continue
		}
		last := c.finishing
		output := c.fill(l.output[used:used])
		l.batch = append(l.batch, portion{c, output, last})
		if used += len(output); used >= batchSize {
			l.writeBatch()
			used = 0
		}
	}
	l.writeBatch()
}

func (c *Conn) drain() {
	n := c.write(c.unsent.Bytes)
	if n == 0 {
		return
	}
	c.moved, c.drained = c.loop.now, c.loop.now
	if c.unsent.Bytes = c.unsent.Bytes[n:]; len(c.unsent.Bytes) == 0 {
		c.Budget().Return(c.unsent)
		c.unsent = nil
	}
}

func (c *Conn) fill(room []byte) []byte {
	defer c.survive()
	return c.handler.Fill(room)
}

func (l *eventLoop) writeBatch() {
	for _, p := range l.batch {
		if !p.conn.closed {
			p.conn.send(p.bytes, p.last)
		}
	}
	clear(l.batch)
	l.batch = l.batch[:0]
}

func (c *Conn) send(output []byte, last bool) {
	defer c.survive()
	if len(output) > 0 && c.unsent == nil {
		output, c.drained = output[c.write(output):], c.loop.now
	}
	if len(output) > 0 {
		c.unsent = c.Budget().Append(c.unsent, output)
	}
	if last && c.unsent == nil {
		c.Close()
	}
}

// write returns how much the kernel took. Output to a peer that has gone counts as taken: the
// socket closes at the end of its input, which may still hold messages.
func (c *Conn) write(output []byte) int {
	n, err := write(int(c.fd), output)
	if err == nil {
		return n
	}
	if errors.Is(err, unix.EAGAIN) {
		return 0
	}
	_ = unix.Shutdown(int(c.fd), unix.SHUT_WR)
	c.readable, c.hungUp = true, true
	c.readLater()
	return len(output)
}
