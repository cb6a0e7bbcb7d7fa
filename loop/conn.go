package loop

import (
	"fmt"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"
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

// Handler is what Open has made for the socket.
func (c *Conn) Handler() Handler { return c.handler }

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

// Close closes the socket now, once the handler's Closed has returned: a peer that sees the end can count on that.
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
	if c.handler != nil {
		c.call(c.handler.Closed)
	}
	c.loop.server.discard(int(c.fd))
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
