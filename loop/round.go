package loop

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
)

// System calls leave the processor's caches and predictors cold. So a loop makes them in batches,
// which end at batchSize bytes, and runs the handlers in batches between them.
const batchSize = 32 << 10

// portion is one socket's part of a batch.
type portion struct {
	conn  *Conn
	bytes []byte
	last  bool // the socket is finishing
}

// eventLoop serves a share of the sockets. A round begins with its first event and ends when the
// poller reports the bell, which the loop itself has rung behind the events that were waiting.
type eventLoop struct {
	server *Server
	poller *netpoll.Poller

	// Owned by the loop's goroutine.
	dismissed     int       // sockets with lower descriptors have been asked to leave
	acceptor      *acceptor // on the first loop only
	now           time.Duration
	wall          time.Time
	inRound       bool
	stopping      bool
	input, output []byte
	batch         []portion // of input or output
	unread        []*Conn   // may have input
	spareUnread   []*Conn
	spareInbox    inbox
	wheel         wheel
	pace          pace

	mu      sync.Mutex
	inbox   inbox
	bell    bell
	rung    bool // the poller will report the bell, or the loop is about to ring it
	stopped bool
}

// inbox is what other goroutines, and the loop itself, leave for the end of the round.
type inbox struct {
	tasks []func()
	poked []*Conn
}

func newEventLoop(s *Server) (*eventLoop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, err
	}
	l := &eventLoop{server: s, poller: poller, input: make([]byte, batchSize+readSize), output: make([]byte, batchSize+writeRoom)}
	if l.bell, err = newBell(); err != nil {
		return nil, errors.Join(err, poller.Close())
	}
	if err := poller.AddRead(&netpoll.PollAttachment{FD: l.bell.fd}, true); err != nil {
		l.bell.close()
		return nil, errors.Join(err, poller.Close())
	}
	l.wheel.init(s.opts.Clock, func() { l.post(l.wheel.disarm) })
	return l, nil
}

func (l *eventLoop) run() {
	if err := l.poller.Polling(l.onEvent); !errors.Is(err, gneterrors.ErrEngineShutdown) {
		l.server.fail(err)
	}
	l.mu.Lock()
	l.stopped = true
	left := l.inbox.tasks
	l.mu.Unlock()
	for _, task := range left {
		task()
	}
	for fd := range l.server.conns.size() {
		if c := l.server.conns.get(fd, l); c != nil {
			c.Close()
		}
	}
	if l.acceptor != nil {
		l.acceptor.close()
	}
	l.wheel.stop()
	l.bell.close()
	_ = l.poller.Close()
}

func (l *eventLoop) onEvent(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
	if !l.inRound {
		l.inRound = true
		l.readClock()
		if fd != l.bell.fd {
			l.mu.Lock()
			l.ringLocked()
			l.mu.Unlock()
		}
	}
	if c := l.server.conns.get(fd, l); c != nil {
		l.pace.events++
		c.onEvent(event, flags)
	} else if fd == l.bell.fd {
		return l.endRound()
	} else if l.acceptor != nil && fd == l.acceptor.fd {
		l.acceptor.pending = true
	}
	return nil
}

// readClock is the loop's only look at the clock, once a round.
func (l *eventLoop) readClock() {
	l.wall = l.server.opts.Clock.Now()
	l.now = l.wall.Sub(l.server.epoch)
}

func (l *eventLoop) endRound() error {
	l.bell.drain()
	if l.acceptor != nil && l.acceptor.pending {
		l.acceptor.accept()
	}
	l.wheel.expire(l.now)
	l.readAll()
	l.emptyInbox()
	if l.stopping {
		return gneterrors.ErrEngineShutdown
	}
	l.inRound = false

	unfinished := len(l.unread) > 0 || l.acceptor != nil && l.acceptor.pending
	busy := l.pace.busy(l.now)
	switch {
	case unfinished:
	case busy:
		nap(gatherTime - (l.server.uptime() - l.now))
	case l.wheel.needsArming():
		l.wheel.arm(l.server.opts.Clock, l.server.epoch)
	}
	l.mu.Lock()
	l.rung = false
	if busy || unfinished || len(l.inbox.tasks)+len(l.inbox.poked) > 0 {
		l.ringLocked()
	}
	l.mu.Unlock()
	return nil
}

// emptyInbox runs the tasks and then writes, so that what the tasks have to say joins the write.
func (l *eventLoop) emptyInbox() {
	l.mu.Lock()
	tasks := l.inbox.tasks
	l.inbox.tasks = l.spareInbox.tasks
	l.mu.Unlock()
	for _, task := range tasks {
		task()
	}
	clear(tasks)

	l.mu.Lock()
	poked := l.inbox.poked
	l.inbox.poked = l.spareInbox.poked
	l.mu.Unlock()
	l.writeAll(poked)
	clear(poked)
	l.spareInbox = inbox{tasks[:0], poked[:0]}
}

func (l *eventLoop) ringLocked() {
	if !l.rung && !l.stopped {
		l.rung = true
		l.bell.ring()
	}
}

// post runs task on the loop, unless that has stopped. Any goroutine may call it.
func (l *eventLoop) post(task func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return false
	}
	l.inbox.tasks = append(l.inbox.tasks, task)
	l.ringLocked()
	return true
}

// open begins to serve a socket, whose first input is replay.
func (l *eventLoop) open(fd int, peer netip.Addr, replay []byte) {
	if l.server.closing.Load() || l.poller.AddReadWrite(&netpoll.PollAttachment{FD: fd}, true) != nil {
		l.server.discard(fd)
		return
	}
	c := &Conn{loop: l, fd: int32(fd), peer: peer, moved: l.now}
	l.server.conns.set(fd, c)
	defer c.survive()
	c.handler = l.server.opts.Open(c)
	if len(replay) > 0 {
		c.kept = c.Budget().Append(nil, replay)
		c.readLater()
	}
}

func (l *eventLoop) dismiss(n int) {
	for conns := &l.server.conns; n > 0 && l.dismissed < conns.size(); l.dismissed++ {
		if c := conns.get(l.dismissed, l); c != nil {
			n--
			c.call(c.handler.Leave)
		}
	}
}
