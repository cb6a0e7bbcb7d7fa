// Package session is the life of one WebSocket: the handshake (handshake.go), frames in
// (input.go), the gate (login.go), dispatch (dispatch.go), frames out (output.go), and its end
// (lifetime.go). A session belongs to its event loop. For whatever may block it pauses its input
// and borrows a worker (workers.go), so that its frames take effect in order.
package session

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/internal/stories"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
)

const (
	// maxQueuedLogins is about a second of signature checks on a slow core. Past it, newcomers get 503.
	maxQueuedLogins = 8192
	// Logins have workers of their own, so that a storm of them delays no file.
	loginWorkersPerLoop = 8
	otherWorkers        = 128
)

// Options configure a Hub.
type Options struct {
	Gate     *gate.Gate
	Router   *router.Router
	Files    *files.Files
	Stories  *stories.Stories
	Resolver *limiter.Resolver
	Counter  limiter.Counter
	// Loops is the number of event loops that the hub serves.
	Loops int
	Log   *slog.Logger
}

// Hub is what all sessions share. It is safe for concurrent use.
type Hub struct {
	Options
	logins, chores *workers
	cancel         context.CancelFunc

	working atomic.Int64 // sessions that await a worker
	ended   [len(endings)]atomic.Int64

	mu       sync.Mutex
	outcomes map[string]int64 // of logins
}

// NewHub returns a hub, whose Open is for loop.Options.
func NewHub(opts Options) *Hub {
	ctx, cancel := context.WithCancel(context.Background())
	return &Hub{
		Options: opts, cancel: cancel, outcomes: map[string]int64{},
		logins: newWorkers(ctx, loginWorkersPerLoop*opts.Loops), chores: newWorkers(ctx, otherWorkers),
	}
}

// Open begins a session.
func (h *Hub) Open(conn *loop.Conn) loop.Handler {
	s := &session{hub: h, conn: conn}
	s.allow(handshakeTime)
	return s
}

// Working tells whether any message is in a worker's hands.
func (h *Hub) Working() bool { return h.working.Load() > 0 }

// Close waits for the workers, and cancels their work if ctx ends first. The loops must have stopped.
func (h *Hub) Close(ctx context.Context) {
	defer h.cancel()
	defer context.AfterFunc(ctx, h.cancel)()
	h.logins.close()
	h.chores.close()
}

// Stats are a hub's counts.
type Stats struct {
	// Logins counts finished logins by outcome, and Ended the sockets that the relay ended by reason.
	Logins, Ended map[string]int64
	QueuedLogins  int
}

// Stats returns the current counts.
func (h *Hub) Stats() Stats {
	stats := Stats{Ended: map[string]int64{}, QueuedLogins: h.logins.queued()}
	for i, e := range endings {
		stats.Ended[e.name] = h.ended[i].Load()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	stats.Logins = maps.Clone(h.outcomes)
	return stats
}

func (h *Hub) countLogin(outcome string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outcomes[outcome]++
}
