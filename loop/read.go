package loop

import (
	"errors"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// readSize is the most that one socket may read in a round, so that it cannot hold up the others.
const readSize = 128 << 10

func (c *Conn) onEvent(event netpoll.IOEvent, flags netpoll.IOFlags) {
	if c.unsent != nil && netpoll.IsWriteEvent(event) {
		c.Poke()
	}
	if hungUp := isHangUp(event, flags); hungUp || netpoll.IsReadEvent(event) {
		c.readable, c.hungUp = true, c.hungUp || hungUp
		c.readLater()
	}
}

func (c *Conn) readLater() {
	if !c.listedUnread {
		c.listedUnread = true
		c.loop.unread = append(c.loop.unread, c)
	}
}

// readAll gives each socket that has input one helping of it.
func (l *eventLoop) readAll() {
	waiting, used := l.unread, 0
	l.unread = l.spareUnread
	for _, c := range waiting {
		switch c.listedUnread = false; {
		case c.closed || c.paused:
		case c.kept != nil:
			kept := c.kept
			c.kept = nil
			c.feed(kept.Bytes)
			c.Budget().Return(kept)
		case c.readable:
			if n := c.read(l.input[used : used+readSize]); n > 0 {
				l.batch = append(l.batch, portion{conn: c, bytes: l.input[used : used+n : used+n]})
				used += n
			}
		}
		if used >= batchSize {
			l.feedBatch()
			used = 0
		}
	}
	l.feedBatch()
	clear(waiting)
	l.spareUnread = waiting[:0]
}

func (c *Conn) read(room []byte) int {
	if c.Budget().Spent() {
		room = room[:Allowance] // a socket that pauses keeps what it read
	}
	n, err := read(int(c.fd), room)
	switch {
	case n > 0:
		// A short read has emptied the socket, which saves the read that would say so.
		c.readable = n == len(room) || c.hungUp
		c.moved = c.loop.now
	case errors.Is(err, unix.EAGAIN):
		c.readable, c.hungUp = false, false
	default:
		c.Close()
	}
	return n
}

func (l *eventLoop) feedBatch() {
	for _, p := range l.batch {
		p.conn.feed(p.bytes)
	}
	clear(l.batch)
	l.batch = l.batch[:0]
}

func (c *Conn) feed(input []byte) {
	defer c.survive()
	if used := c.handler.Read(input); used < len(input) && !c.closed {
		c.kept = c.Budget().Append(nil, input[used:])
	}
	if c.readable && !c.paused && !c.closed {
		c.readLater()
	}
}
