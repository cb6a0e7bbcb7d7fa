// Package router is the one path that every message takes, from any entrance.
//
// A Post is sent to a user (send.go). If their newest socket has room, it joins that socket's
// window, is written, and is dropped when a pong confirms it (window.go, socket.go). Otherwise, or
// if the pong stays out, it goes through a journal lane into the store (lane.go, commit.go). A
// user for whom the store may hold mail is "behind": new mail is stored too, and each time their
// window is empty they get the next page, until they have caught up (backlog.go).
//
// In a cluster, the node with a user's newest socket serves them (presence.go), and the others
// reach it through a route (route.go).
package router

import (
	"context"
	"log/slog"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Outbox is whoever drains a Socket or listens to a Sender.
type Outbox interface {
	// Poke says that there is news. It is called from any goroutine, under the router's locks.
	Poke()
}

// Waker hears of stored mail that its recipient is not there to take.
type Waker interface {
	// Wake must not block, or keep contentType.
	Wake(recipient, sender proto.ID, contentType []byte)
}

// Options configure a Router.
type Options struct {
	Mail      store.Mail
	Standings store.Standings
	// Loops is how many goroutines send at once, and Lanes how many commits may be under way. 0 means one.
	Loops, Lanes int
	// LastSeq is the highest sequence in the store, which a clock set back would otherwise undercut.
	LastSeq store.Seq
	// EveryoneHasPlus gives all mail the longer hold.
	EveryoneHasPlus bool
	// Waker, Courier and Remote may be nil.
	Remote  Remote
	Waker   Waker
	Courier Courier
	Budget  *loop.Budget
	Clock   clockwork.Clock
	Log     *slog.Logger
}

// shardsPerLoop is enough that loops seldom meet at a lock, and few enough to stay in the cache.
const shardsPerLoop = 16

// Router routes mail between users. It is safe for concurrent use.
type Router struct {
	opts    Options
	seed    uint64
	shards  []shard // a power of two of them
	lanes   []*lane
	running sync.WaitGroup
	journalCounts

	nodeNumber atomic.Int64
	clockAhead atomic.Int64 // microseconds
}

// shard is the users whose ids hash to it. Its lock guards them and their sockets, and is taken
// before a lane's.
type shard struct {
	router *Router
	lane   *lane

	mu      sync.Mutex
	users   map[proto.ID]*user
	lastSeq store.Seq
	counts  shardCounts
	// In a cluster.
	routes    map[proto.ID]*route
	confirmed confirmed
}

// user is someone with at least one socket here.
type user struct {
	shard    *shard
	id       proto.ID
	newest   *Socket // gets the mail, and links to the older ones
	standing store.Standing
	// behind tells that the store may hold mail that newest has not had.
	behind bool

	// In a cluster, away tells that another node serves the user. While placing counts answers
	// that are awaited, fetches are deferred.
	away     bool
	placing  int32
	deferred []fetch
	// lastFetched is the highest sequence that has come from the store.
	lastFetched store.Seq
}

// servedLocked returns a user whose mail goes to a socket of this node, or nil.
func (s *shard) servedLocked(id *proto.ID) *user {
	if u := s.users[*id]; u != nil && !u.away {
		return u
	}
	return nil
}

// New starts a router.
func New(opts Options) *Router {
	r := &Router{opts: opts, seed: rand.Uint64() | 1, shards: make([]shard, shardsPerLoop<<bits.Len(uint(max(opts.Loops, 1)-1)))}
	for range max(opts.Lanes, 1) {
		l := newLane(r)
		r.lanes = append(r.lanes, l)
		r.running.Go(l.run)
	}
	for i := range r.shards {
		s := &r.shards[i]
		s.router, s.lane, s.lastSeq = r, r.lanes[i%len(r.lanes)], opts.LastSeq
	}
	return r
}

// Close stores what is on its way to the store, trying until ctx ends. All sockets must have left.
// It fails if accepted mail could not be stored.
func (r *Router) Close(ctx context.Context) error {
	for _, l := range r.lanes {
		l.close(ctx)
	}
	r.running.Wait()
	if lost := r.stranded.Load(); lost > 0 {
		return lostMailError(lost)
	}
	return nil
}

// shardOf hashes with a secret, since a sender may invent ids.
func (r *Router) shardOf(id *proto.ID) *shard {
	return &r.shards[idStart(id)*r.seed>>32&uint64(len(r.shards)-1)]
}

// A sequence is the microseconds since seqEpoch, above nodeBits that tell the nodes of a cluster
// apart. That lasts for 285 years.
const (
	seqEpoch = 1_767_225_600 * int64(time.Second/time.Microsecond) // 2026-01-01
	nodeBits = 10
	// MaxNodes is how many node numbers there are. A cluster has those below ClusterNodes, and the
	// rest mark the mail of bridged relays.
	MaxNodes     = 1 << nodeBits
	ClusterNodes = MaxNodes / 2
)

func (s *shard) nextSeqLocked(unixMicro int64) store.Seq {
	tick := max(int64(s.lastSeq)>>nodeBits+1, unixMicro+s.router.clockAhead.Load()-seqEpoch)
	s.lastSeq = store.Seq(tick<<nodeBits | s.router.nodeNumber.Load())
	return s.lastSeq
}
