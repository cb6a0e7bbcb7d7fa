// Package bridge joins relays, so that their users reach each other.
//
// Two relays that list each other keep a link: TLS inside a WebSocket, with streams inside that
// (socket.go, trust.go, link.go). A login makes a claim, which the peers read (logins.go, claims.go).
// Stored mail for a user whose home is a peer is noticed (dispatch.go), sent in batches (forward.go,
// backlog.go, files.go) and deleted once the peer has given it to its own router (intake.go,
// order.go, receipt.go). A user who has moved gets nothing until their older mail has followed
// (handover.go, mail.go). The nodes of a cluster share all that in SQL, and hurry each other along
// through Redis (nodes.go).
package bridge

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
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
	Clock   clockwork.Clock
	Log     *slog.Logger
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
	waiting  waiting
	blocks   blocks
	siblings siblings
	typing   chan wire.Status
	// gaps holds the *gaps of each batch that is being stored, by its payers.
	gaps sync.Map

	in, out, filesIn, filesOut, deferred, refused, turnedAway atomic.Uint64
}

var _ router.Courier = (*Bridge)(nil)

// New returns a bridge that does nothing before Start.
func New(opts Options) *Bridge {
	b := &Bridge{opts: opts, node: 1 + rand.Int64N(1<<62), typing: make(chan wire.Status, wire.MaxTyping)}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.logins.init()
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
		if b.opts.Cluster == nil { // before a user can take what a crash has left in doubt
			if _, _, err := p.takeReceipt(b.ctx); err != nil {
				return err
			}
		}
	}
	b.ready.Store(true)
	return nil
}

func (b *Bridge) run() {
	b.loadBlocks(b.ctx)
	b.running.Go(b.keepDispatching)
	b.running.Go(b.keepScanning)
	b.running.Go(b.keepTyping)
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

// Close ends the links, and waits for mail that is being stored. The router must still be running.
func (b *Bridge) Close() {
	b.stop()
	b.lobby.close()
	b.running.Wait()
}

// Stats is a reading for metrics.
type Stats struct {
	// Peers counts the listed relays, and Linked those to which this node has a link.
	Peers, Linked int
	// Totals since the start: letters stored here and at peers, and likewise files.
	In, Out, FilesIn, FilesOut uint64
	// Deferred counts each time that a peer was asked to offer a letter again, Refused the letters
	// that this relay or a peer has refused for good, and TurnedAway the callers who got no link.
	Deferred, Refused, TurnedAway uint64
}

// Stats does not block.
func (b *Bridge) Stats() Stats {
	s := Stats{
		In: b.in.Load(), Out: b.out.Load(), FilesIn: b.filesIn.Load(), FilesOut: b.filesOut.Load(),
		Deferred: b.deferred.Load(), Refused: b.refused.Load(), TurnedAway: b.turnedAway.Load(),
	}
	for _, p := range b.peers {
		if !b.ready.Load() || !p.Key.Equal(b.self) {
			s.Peers++
		}
		if p.newest() != nil {
			s.Linked++
		}
	}
	return s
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
	for _, p := range b.peers {
		if home.At(p.number) {
			return p
		}
	}
	return nil
}

// sleep tells whether the time has passed before ctx ended.
func (b *Bridge) sleep(ctx context.Context, d time.Duration) bool {
	return b.await(ctx, nil, d)
}

// await waits for a bell, at most for d, and tells whether ctx is still alive.
func (b *Bridge) await(ctx context.Context, news router.Bell, d time.Duration) bool {
	timer := b.opts.Clock.NewTimer(d)
	defer timer.Stop()
	select {
	case <-news:
	case <-timer.Chan():
	case <-ctx.Done():
	}
	return ctx.Err() == nil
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
