package loop

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// Handler gives one socket its meaning. Its methods run on the socket's loop, and must not block.
// A panic in one of them closes that socket.
type Handler interface {
	// Read takes input, which it may change but not keep, and returns how much it used. It may
	// use less than all only after Pause or Close.
	Read(input []byte) int
	// Fill appends what the socket has to say. It is called at the end of a round in which the
	// socket was poked, or in which its unsent output drained.
	Fill(output []byte) []byte
	// Alarm is called when the time given to WakeAt has come.
	Alarm()
	// Leave asks the handler to say goodbye and close the socket.
	Leave()
	// Closed is the last call.
	Closed()
}

// Conn is one socket. Poke and Post may be called from anywhere, all else only on its loop. After
// it is closed its methods do nothing, so nothing reaches a socket that reuses the descriptor.
type Conn struct {
	loop    *eventLoop
	handler Handler
	peer    netip.Addr
	kept    *Buffer       // input that the handler paused in front of
	unsent  *Buffer       // output that the kernel had no room for
	moved   time.Duration // when the peer last showed life
	drained time.Duration // when unsent last shrank, or began
	timer   timer
	fd      int32
	poked   atomic.Bool

	readable     bool // the kernel may hold input
	hungUp       bool // and the end of input behind it
	paused       bool
	listedUnread bool
	finishing    bool
	closed       bool
}

// Peer is the address at the other end.
func (c *Conn) Peer() netip.Addr { return c.peer }

// Now is the server's monotonic time at the start of the round.
func (c *Conn) Now() time.Duration { return c.loop.now }

// Wall is the time of day at the start of the round.
func (c *Conn) Wall() time.Time { return c.loop.wall }

// Moved is when the peer last sent a byte, or made room for output that was waiting.
func (c *Conn) Moved() time.Duration { return c.moved }

// Touch counts as movement.
func (c *Conn) Touch() { c.moved = c.loop.now }

// Drained is when the peer last made room for the output that is unsent.
func (c *Conn) Drained() time.Duration { return c.drained }

// Budget is the server's memory budget.
func (c *Conn) Budget() *Budget { return c.loop.server.opts.Budget }

// Unsent is how much output waits in this process.
func (c *Conn) Unsent() int { return c.unsent.Len() }

// Undelivered is how much output the peer's host has not acknowledged. It costs a system call.
func (c *Conn) Undelivered() int {
	if c.closed {
		return 0
	}
	return c.Unsent() + unacknowledged(int(c.fd))
}

// Poke has the handler's Fill called at the end of the round.
func (c *Conn) Poke() {
	if c.poked.Load() || c.poked.Swap(true) {
		return
	}
	l := c.loop
	l.mu.Lock()
	l.inbox.poked = append(l.inbox.poked, c)
	l.ringLocked()
	l.mu.Unlock()
}

// Post runs task on the socket's loop, even if the socket has closed by then. It returns false, and
// drops the task, if the server has stopped.
func (c *Conn) Post(task func()) bool { return c.loop.post(func() { c.call(task) }) }

// WakeAt has the handler's Alarm called at most one Tick after the given time. An earlier alarm
// that is pending stands instead, so Alarm must look at the time and ask again.
func (c *Conn) WakeAt(at time.Duration) {
	if !c.closed {
		c.loop.wheel.schedule(c, at)
	}
}

// Pause stops the input, and TCP then slows the peer down.
func (c *Conn) Pause() { c.paused = true }

// Resume ends a Pause.
func (c *Conn) Resume() {
	c.paused = false
	if c.kept != nil || c.readable {
		c.readLater()
	}
}

// Finish closes the socket once its next Fill has been written.
func (c *Conn) Finish() {
	c.finishing = true
	c.Poke()
}

// Close closes the socket now, and calls the handler's Closed before it returns.
func (c *Conn) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.loop.server.conns.set(int(c.fd), nil)
	c.loop.wheel.cancel(c)
	c.Budget().Return(c.kept)
	c.Budget().Return(c.unsent)
	c.kept, c.unsent = nil, nil
	c.loop.server.discard(int(c.fd))
	if c.handler != nil {
		c.call(c.handler.Closed)
	}
}

func (c *Conn) onEvent(event netpoll.IOEvent, flags netpoll.IOFlags) {
	if c.unsent != nil && netpoll.IsWriteEvent(event) {
		c.Poke()
	}
	if hungUp := isHangUp(event, flags); hungUp || netpoll.IsReadEvent(event) {
		c.readable, c.hungUp = true, c.hungUp || hungUp
		if !c.listedUnread {
			c.read()
		}
	}
}

func (c *Conn) readLater() {
	if !c.listedUnread {
		c.listedUnread = true
		c.loop.unread = append(c.loop.unread, c)
	}
}

// read gives the handler one helping of input, so that a fast peer cannot hold up the others.
func (c *Conn) read() {
	if c.closed || c.paused {
		return
	}
	defer c.survive()
	if kept := c.kept; kept != nil {
		c.kept = nil
		defer c.Budget().Return(kept)
		c.feed(kept.Bytes)
	} else if c.readable {
		c.readFromKernel()
	}
	if c.readable && !c.paused && !c.closed {
		c.readLater()
	}
}

func (c *Conn) readFromKernel() {
	input := c.loop.input
	if c.Budget().Spent() {
		input = input[:Allowance] // a socket that pauses keeps what it read
	}
	n, err := read(int(c.fd), input)
	switch {
	case n > 0:
		// A short read has emptied the socket, which saves the read that would say so.
		c.readable = n == len(input) || c.hungUp
		c.moved = c.loop.now
		c.feed(input[:n])
	case errors.Is(err, unix.EAGAIN):
		c.readable, c.hungUp = false, false
	default:
		c.Close()
	}
}

func (c *Conn) feed(input []byte) {
	if used := c.handler.Read(input); used < len(input) && !c.closed {
		c.kept = c.Budget().Append(nil, input[used:])
	}
}

// flush makes the round's one write.
func (c *Conn) flush() {
	if c.closed {
		return
	}
	defer c.survive()
	if c.unsent != nil {
		c.drain()
		if c.closed {
			return
		}
	}
	finishing := c.finishing
	output := c.handler.Fill(c.loop.output[:0])
	if cap(output) <= maxKeptOutput {
		c.loop.output = output
	}
	if len(output) > 0 && c.unsent == nil && !c.closed {
		output = output[c.write(output):]
	}
	if len(output) > 0 && !c.closed {
		if c.unsent == nil {
			c.drained = c.loop.now
		}
		c.unsent = c.Budget().Append(c.unsent, output)
	}
	if finishing && c.unsent == nil {
		c.Close()
	}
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

func (c *Conn) call(task func()) {
	defer c.survive()
	task()
}

// survive, when deferred, turns a handler's panic into the end of its socket.
func (c *Conn) survive() {
	if cause := recover(); cause != nil {
		s := c.loop.server
		s.panics.Add(1)
		s.opts.Log.Error("closed a socket after a panic", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
		c.Close()
	}
}
