// Package loop serves very many sockets on a few event loops, and knows nothing of what they say.
//
// Each loop is one gnet poller, edge-triggered. It works in rounds: read every socket that has
// input, then write once to every socket that has output. The package drives gnet's poller rather
// than gnet.Conn, because a Conn cannot stop reading, report a drain or mark the end of a round.
package loop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
)

// Options configure a Server. All are required.
type Options struct {
	// Loops is the number of event loops. A busy loop keeps its Go processor while it gathers
	// events, so GOMAXPROCS should be larger.
	Loops int
	// MaxSockets bounds the open sockets, those that were handed off included.
	MaxSockets int
	// Refusal is written to a newcomer who is turned away.
	Refusal []byte
	// Open makes the handler of a new socket, on that socket's loop.
	Open   func(*Conn) Handler
	Budget *Budget
	Clock  clockwork.Clock
	Log    *slog.Logger
}

// Server is a listening port and the loops that serve it. It is safe for concurrent use.
type Server struct {
	opts     Options
	epoch    time.Time
	loops    []*eventLoop
	conns    table
	running  sync.WaitGroup
	failed   chan error
	acceptor *acceptor
	handed   *handedListener

	nextLoop   atomic.Uint32
	sockets    atomic.Int64 // on the loops or handed off
	served     atomic.Int64 // on the loops
	turnedAway atomic.Int64
	panics     atomic.Int64

	closing atomic.Bool
	emptied chan struct{} // signalled when served reaches 0 during Drain
}

// Stats are a server's counts.
type Stats struct{ Sockets, TurnedAway, Panics int64 }

// Listen starts a server on a TCP address.
func Listen(address string, opts Options) (*Server, error) {
	s := &Server{opts: opts, epoch: opts.Clock.Now(), failed: make(chan error, 1), emptied: make(chan struct{}, 1)}
	var err error
	if s.acceptor, err = listen(s, address); err != nil {
		return nil, err
	}
	s.handed = newHandedListener(s.acceptor.addr)
	for range opts.Loops {
		l, err := newEventLoop(s)
		if err != nil {
			s.acceptor.close()
			s.Stop()
			return nil, fmt.Errorf("starting an event loop: %w", err)
		}
		s.loops = append(s.loops, l)
		s.running.Go(l.run)
	}
	first := s.loops[0]
	first.post(func() { s.acceptor.start(first) })
	return s, nil
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.acceptor.addr }

// Failed reports an error that has stopped a loop. The server must then be shut down.
func (s *Server) Failed() <-chan error { return s.failed }

// Stats returns the current counts.
func (s *Server) Stats() Stats {
	return Stats{Sockets: s.sockets.Load(), TurnedAway: s.turnedAway.Load(), Panics: s.panics.Load()}
}

// StopAccepting closes the port, and leaves the open sockets alone.
func (s *Server) StopAccepting() {
	if !s.closing.Swap(true) {
		s.loops[0].post(s.acceptor.close)
		_ = s.handed.Close()
	}
}

// Dismiss asks up to n handlers on each loop, which have not been asked before, to leave. It follows
// StopAccepting.
func (s *Server) Dismiss(n int) {
	for _, l := range s.loops {
		l.post(func() { l.dismiss(n) })
	}
}

// Drain closes the port, asks every handler to leave, and waits until they have or ctx ends.
func (s *Server) Drain(ctx context.Context) {
	s.StopAccepting()
	s.Dismiss(s.opts.MaxSockets)
	for s.served.Load() > 0 && ctx.Err() == nil {
		select {
		case <-s.emptied:
		case <-ctx.Done():
		}
	}
}

// Stop closes what sockets are left, and stops the loops.
func (s *Server) Stop() {
	for _, l := range s.loops {
		l.post(func() { l.stopping = true })
	}
	s.running.Wait()
}

func (s *Server) uptime() time.Duration { return s.opts.Clock.Since(s.epoch) }

func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

var errClosing = errors.New("the server is shutting down")

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
