// Package sidecar serves every HTTP request that is no WebSocket upgrade: the REST mailbox, file
// downloads, and the Routes that other packages add.
//
// Connections are accepted (server.go, conn.go) while there are places for them (places.go). A
// request finds its Route and passes the limits (route.go), and the handler reads, checks and
// answers it through a Request (request.go, body.go, signed.go, errors.go).
package sidecar

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/valyala/fasthttp"

	"wiltkey-relay/frame"
	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Options configure a Server.
type Options struct {
	Router    *router.Router
	Mail      store.Mail
	Vouchers  store.Vouchers
	Standings store.Standings
	Files     *files.Files
	Gate      *gate.Gate
	Guard     *limiter.Guard
	Resolver  *limiter.Resolver
	Counter   limiter.Counter
	TestMode  bool
	// Abroad tells whether a user's home is another relay. It may be nil.
	Abroad func(context.Context, proto.ID) (bool, error)
	// Routes are served beside the built-in ones, on paths of their own.
	Routes []Route
	Clock  clockwork.Clock
	Log    *slog.Logger
}

// limits bound what connections may cost. Times are real ones, since they become socket deadlines.
type limits struct {
	conns      int
	perAddress int // requests under way
	fairShare  int // of those, how many are never cut off for a newcomer
	head       time.Duration
	idle       time.Duration
	// stall is how long a body, in or out, may make no progress.
	stall time.Duration
	// linger is how long a refused body is drained, so that a reset does not destroy the answer.
	linger time.Duration
}

var defaultLimits = limits{
	conns: 1024, perAddress: 128, fairShare: 4,
	head: 15 * time.Second, idle: 75 * time.Second, stall: time.Minute, linger: 2 * time.Second,
}

// Server serves HTTP. It is safe for concurrent use.
type Server struct {
	opts   Options
	limits limits
	routes map[string]*Route // by path
	http   *fasthttp.Server

	ctx     context.Context // ends when Shutdown runs out of patience
	abandon context.CancelFunc
	serving sync.WaitGroup

	mu        sync.Mutex
	closing   bool
	listener  net.Listener
	conns     map[*conn]struct{}
	waiting   list.List // of the conns between requests, longest first
	byAddress map[limiter.Address]int

	answers                              [6]atomic.Uint64 // by the status's first digit
	limited, banned, turnedAway, panicky atomic.Uint64
}

// New returns a server that is ready to Serve.
func New(opts Options) *Server { return newServer(opts, defaultLimits) }

func newServer(opts Options, limits limits) *Server {
	s := &Server{opts: opts, limits: limits, conns: make(map[*conn]struct{}), byAddress: make(map[limiter.Address]int)}
	s.ctx, s.abandon = context.WithCancel(context.Background())
	s.routes = routesByPath(append(s.builtInRoutes(), opts.Routes...))
	s.http = &fasthttp.Server{
		Handler:       s.handle,
		ExpectHandler: s.expect,
		ErrorHandler:  s.refuseMalformed,
		ConnState:     s.noteState,
		Logger:        silence{},

		ReadBufferSize: frame.MaxHead,
		ReadTimeout:    limits.head,
		IdleTimeout:    limits.idle,
		// When streaming, this is only how much of a body is read before the handler runs.
		MaxRequestBodySize:           1,
		StreamRequestBody:            true,
		DisablePreParseMultipartForm: true,
		KeepHijackedConns:            true,
		NoDefaultServerHeader:        true,
	}
	return s
}

// silence drops fasthttp's log, which names addresses and quotes requests.
type silence struct{}

func (silence) Printf(string, ...any) {}

// Serve takes connections until the listener is closed, and then returns nil. Call it once.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	s.listener = listener
	if s.closing {
		_ = listener.Close()
	}
	s.mu.Unlock()
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		if c := (&conn{Conn: socket, server: s}); !s.start(c) {
			s.turnedAway.Add(1)
			c.turnAway()
		}
	}
}

// Shutdown lets the requests under way finish until ctx ends, and then cuts them off. It returns
// once all handlers have. Hijacked connections are their owners' to close.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closing = true
	if s.listener != nil {
		_ = s.listener.Close()
	}
	for s.waiting.Len() > 0 {
		s.evictLocked(s.waiting.Front().Value.(*conn))
	}
	s.mu.Unlock()

	defer s.abandon()
	spare := context.AfterFunc(ctx, func() {
		s.abandon()
		s.mu.Lock()
		defer s.mu.Unlock()
		for c := range s.conns {
			s.evictLocked(c)
		}
	})
	s.serving.Wait()
	if spare() {
		return nil
	}
	return ctx.Err()
}

// Stats is a reading for metrics. All but Connections are totals since the start.
type Stats struct {
	Connections int
	// Served, Refused and Failed count answers below 400, below 500, and the rest.
	Served, Refused, Failed uint64
	// Limited and Banned are among the Refused, Panics among the Failed.
	Limited, Banned, Panics uint64
	// TurnedAway counts the connections for which there was no room.
	TurnedAway uint64
}

// Stats does not block.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		Connections: len(s.conns),
		Served:      s.answers[2].Load() + s.answers[3].Load(), Refused: s.answers[4].Load(), Failed: s.answers[5].Load(),
		Limited: s.limited.Load(), Banned: s.banned.Load(), Panics: s.panicky.Load(), TurnedAway: s.turnedAway.Load(),
	}
}
