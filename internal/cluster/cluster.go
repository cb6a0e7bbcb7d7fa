// Package cluster makes one relay of the nodes that share a Redis.
//
// Each node holds a lease in a roster (roster.go), announces its users (presence.go), and keeps a
// link to every other node over sharded pub/sub (link.go, wire.go, publish.go, receive.go). A link
// repeats nothing. When it may have lost something it breaks: each side then stores the mail that
// it had forwarded, and looks in the store for the mail of its own users (sweep.go).
package cluster

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/store/redis"
)

const (
	beatEvery = 500 * time.Millisecond
	// silentAfter breaks a link in time for its mail to be stored within 5 s.
	silentAfter = 3 * time.Second
	// grace is how long the other nodes get to store what they had forwarded to one that is lost.
	grace = 1500 * time.Millisecond
	// settleTime bounds the wait for links at the start, and for reports at the end.
	settleTime = time.Second
)

// Options configure a Node.
type Options struct {
	Redis *redis.Store
	Clock clockwork.Clock
	Log   *slog.Logger
}

// Node is this process's part of the cluster, and its router's Remote. It is safe for concurrent use.
type Node struct {
	Options
	id      router.Node
	router  *router.Router
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	unsent     router.Bell // some link has records
	sweepDue   router.Bell
	publishing sync.Mutex // keeps batches in order

	// events is held while the router is told what a link has brought or lost. It comes before the
	// router's locks, and those before mu.
	events sync.Mutex

	mu       sync.Mutex
	links    map[router.Node]*link
	missedAt time.Time // when a node may last have missed a nudge
	leaving  bool

	subscribed, leased          atomic.Bool
	forwarded, accepted, breaks atomic.Int64
}

// New returns a node that has not joined yet.
func New(opts Options) *Node {
	n := &Node{
		Options: opts, id: router.Node(rand.Uint64() | 1), links: map[router.Node]*link{},
		unsent: router.NewBell(), sweepDue: router.NewBell(),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Join joins the cluster, or goes on trying if Redis is down. It waits a moment for the links.
func (n *Node) Join(r *router.Router) {
	n.router = r
	lease := lease{number: rand.IntN(router.ClusterNodes), roundTrip: time.Hour}
	r.SetNode(lease.number, 0)
	n.running.Go(n.keepSubscribed)
	n.running.Go(n.keepPublishing)
	n.running.Go(n.keepSweeping)
	n.settle(func() bool { return n.subscribed.Load() || !n.Redis.Healthy() })
	lease.renew(n)
	n.running.Go(func() { n.keepLease(&lease) })
	n.settle(func() bool {
		stats := n.Stats()
		return stats.Linked == stats.Peers
	})
}

func (n *Node) settle(done func() bool) {
	for deadline := n.Clock.Now().Add(settleTime); !done() && n.Clock.Now().Before(deadline); {
		n.Clock.Sleep(5 * time.Millisecond)
	}
}

// StopForwarding has the router store all mail that other nodes are not done with. Call it when the
// sockets are gone, before the router closes.
func (n *Node) StopForwarding() {
	n.mu.Lock()
	n.leaving = true
	n.mu.Unlock()
	n.settle(func() bool { return n.Stats().Outstanding == 0 })

	n.events.Lock()
	defer n.events.Unlock()
	var lost losses
	n.mu.Lock()
	for _, l := range n.links {
		l.abandonConsignments(&lost)
	}
	n.mu.Unlock()
	lost.report(n)
}

// Leave says goodbye to the other nodes. Call it once the router has closed.
func (n *Node) Leave() {
	n.tellAll(&record{kind: goodbye})
	n.publish(n.ctx, false)
	n.cancel()
	n.running.Wait()
	_ = n.Redis.EndLease(context.Background(), nodeName(n.id)) // or it lapses
}

// Stats are a node's view of the cluster.
type Stats struct {
	// Joined tells that the node holds its lease and hears the others.
	Joined bool
	// Peers counts the other nodes, and Linked those that mail can reach directly.
	Peers, Linked int
	// Outstanding counts the forwarded messages that other nodes are not done with.
	Outstanding                 int
	Forwarded, Accepted, Breaks int64
}

// Stats does not block.
func (n *Node) Stats() Stats {
	stats := Stats{
		Joined:    n.subscribed.Load() && n.leased.Load() && n.Redis.Healthy(),
		Forwarded: n.forwarded.Load(), Accepted: n.accepted.Load(), Breaks: n.breaks.Load(),
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.links {
		if !l.gone {
			stats.Peers++
		}
		if l.up {
			stats.Linked++
		}
		stats.Outstanding += len(l.consignments)
	}
	return stats
}
