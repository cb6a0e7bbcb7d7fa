// Package bridge joins relays, so that their users reach each other.
//
// Two relays that list each other keep a link: TLS inside a WebSocket, with streams inside that
// (dial.go, lobby.go, socket.go, trust.go, clock.go, link.go). A login makes a claim, which the peers
// read (logins.go, claims.go).
//
// Stored mail for a user whose home is a peer is noticed (dispatch.go, backlog.go), sent in batches
// (forward.go, batch.go, aside.go, files.go) and deleted once the peer has given it to its own router
// (intake.go, admit.go, order.go, gaps.go). Both sides note a batch before they act, so that none is
// repeated (cargo.go, receipt.go).
//
// A user who has moved neither gets nor sends anything (arrivals.go) until the peers have closed
// their dead sockets and passed on their older mail (handover.go, suspects.go, outbound.go). The
// relay's other parts see the stores through mail.go and views.go.
//
// The nodes of a cluster share all that in SQL (lease.go), and hurry each other along through Redis
// (nodes.go).
package bridge

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
)

// retryEvery is the pause before what a store has failed is tried again.
const retryEvery = time.Second

// Database is what a bridge keeps in SQL.
type Database interface {
	store.Homes
	store.Peers
	store.Inlines
	store.Standings
	store.Devices
}

// Options configure a Bridge.
type Options struct {
	Peers []config.Peer
	// Key yields the relay's own key. It is asked until it has answered once.
	Key  func(context.Context) (ed25519.PrivateKey, error)
	DB   Database
	Mail store.Mail
	// Tiers are the parts of Mail.
	Tiers []store.Queues
	// Cluster is the Redis that the relay's nodes share, or nil for a relay of one node.
	Cluster *redis.Store
	// FileAllowance is how many bytes of one peer's files may wait here. 0 means 16 GB.
	FileAllowance int64
	Clock         clockwork.Clock
	Log           *slog.Logger
}

// Bridge is one node's end of the links to all peers. It is the router's Courier, and is safe for
// concurrent use.
type Bridge struct {
	opts   Options
	router *router.Router
	files  *files.Files
	peers  []*peer
	node   int64

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// ready tells that certificate, self and the peers' numbers are set.
	ready       atomic.Bool
	certificate tls.Certificate
	self        ed25519.PublicKey

	lobby    lobby
	logins   logins
	arrivals arrivals
	waiting  waiting
	blocks   blocks
	doubted  doubted
	siblings siblings
	typing   chan wire.Status
	suspects chan proto.ID
	// gaps holds the *gaps of each batch that is being stored, by its payers.
	gaps sync.Map

	in, out, filesIn, filesOut, deferred, refused, turnedAway atomic.Uint64
}

var _ router.Courier = (*Bridge)(nil)

// New returns a bridge that does nothing before Start.
func New(opts Options) *Bridge {
	opts.FileAllowance = cmp.Or(opts.FileAllowance, defaultFileAllowance)
	b := &Bridge{
		opts: opts, node: 1 + rand.Int64N(1<<62),
		typing: make(chan wire.Status, wire.MaxTyping), suspects: make(chan proto.ID, wire.MaxClaims),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.logins.init()
	b.arrivals.init()
	b.waiting.init()
	b.siblings.init()
	for i, listed := range opts.Peers {
		b.peers = append(b.peers, newPeer(b, listed, i+1))
	}
	return b
}

// Start must return before any user is served. If the database is down, the bridge begins once it is up.
func (b *Bridge) Start(r *router.Router, f *files.Files) error {
	b.router, b.files = r, f
	err := b.prepare()
	if err != nil && !errors.Is(err, store.ErrUnavailable) {
		return err
	}
	b.running.Go(b.keepRecording)
	b.running.Go(func() {
		for ; err != nil; err = b.prepare() {
			if !errors.Is(err, store.ErrUnavailable) {
				b.opts.Log.Error("the bridge cannot start", "error", err)
				return
			}
			if !b.sleep(b.ctx, retryEvery) {
				return
			}
		}
		b.run()
	})
	return nil
}

// prepare leaves out the relay itself, so that all relays of a mesh can have the same list.
func (b *Bridge) prepare() error {
	key, err := b.opts.Key(b.ctx)
	if err != nil {
		return err
	}
	b.self = key.Public().(ed25519.PublicKey)
	if b.certificate, err = certificateOf(key); err != nil {
		return err
	}
	// A database from a backup must not give versions again that the peers have read.
	if err := b.opts.DB.SkipVersions(b.ctx, b.opts.Clock.Now().UnixMicro()); err != nil {
		return err
	}
	for _, p := range b.peers {
		if p.number, err = b.opts.DB.Peer(b.ctx, p.Key); err != nil {
			return err
		}
		if p.number > maxPeers {
			return fmt.Errorf("WK_BRIDGE_PEERS: a relay can list %d different keys in its lifetime", maxPeers)
		}
	}
	if _, err := b.loadDoubts(b.ctx); err != nil {
		return err
	}
	b.ready.Store(true)
	return nil
}

func (b *Bridge) run() {
	b.loadBlocks(b.ctx)
	b.running.Go(b.keepDispatching)
	b.running.Go(b.keepScanning)
	b.running.Go(b.keepTyping)
	b.running.Go(b.keepProbing)
	b.running.Go(b.keepReloading)
	if b.opts.Cluster != nil {
		b.running.Go(b.keepTelling)
		b.running.Go(b.keepListening)
	}
	for _, p := range b.peers {
		if !p.Key.Equal(b.self) {
			p.run()
		}
	}
}

// keepReloading follows what changes in SQL without this node's hearing of it.
func (b *Bridge) keepReloading() {
	for b.sleep(b.ctx, retryEvery) {
		if b.opts.Cluster != nil {
			b.loadBlocks(b.ctx)
		}
		if b.opts.Cluster != nil || len(b.doubted.get()) > 0 {
			b.deleteTaken(b.ctx)
			_, _ = b.loadDoubts(b.ctx) // or else the next time
		}
	}
}

// Close ends the links, and waits for mail that is being stored. The router must still be running.
func (b *Bridge) Close() {
	b.stop()
	b.lobby.close()
	b.running.Wait()
}

// Abroad tells whether a user's home is a listed peer. It blocks.
func (b *Bridge) Abroad(ctx context.Context, user proto.ID) (bool, error) {
	if !b.ready.Load() {
		return false, store.ErrUnavailable
	}
	homes, err := b.opts.DB.Homes(ctx, []store.Tag{tagOf(user)})
	return err == nil && b.peerAt(&homes[0]) != nil, err
}

// peerAt returns the listed peer that is a user's home, or nil.
func (b *Bridge) peerAt(home *store.Home) *peer {
	if !home.Known() {
		return nil
	}
	return b.peerNumbered(home.Peer)
}

func (b *Bridge) peerNumbered(number store.Peer) *peer {
	for _, p := range b.peers {
		if p.number == number {
			return p
		}
	}
	return nil
}

// forwarders returns those that run on this node.
func (b *Bridge) forwarders() (running []*forwarder) {
	for _, p := range b.peers {
		if f := p.forwarder.Load(); f != nil {
			running = append(running, f)
		}
	}
	return running
}

func tagOf(id proto.ID) store.Tag {
	const purpose = "wiltkey-bridge claim"
	sum := sha256.Sum256(append(append(make([]byte, 0, len(purpose)+len(id)), purpose...), id[:]...))
	return store.Tag(sum[:])
}

func tagsOf(ids []proto.ID) []store.Tag {
	tags := make([]store.Tag, len(ids))
	for i, id := range ids {
		tags[i] = tagOf(id)
	}
	return tags
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(each T) bool { return each == item })
}
