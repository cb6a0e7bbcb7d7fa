package bridge

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// handoverTime is the longest that a user who has moved waits for their older mail, and
	// answerTime the longest that a peer which does not answer adds to that.
	handoverTime = 15 * time.Second
	answerTime   = 2 * time.Second
	// maxGatherings is well below the streams that a peer serves. Past it, newcomers share the next.
	maxGatherings = 64
)

// arrivals is the users who have logged in, until it is known that no older mail to them or from them
// is on its way. It is safe for concurrent use, and its lock is taken under the router's.
type arrivals struct {
	mu     sync.Mutex
	byUser map[proto.ID]*arrival
	// newcomers have moved here, and wait for one of the gatherings.
	newcomers  []proto.ID
	gatherings int
}

type arrival struct {
	unsettled int
	releases  []func()
}

func (a *arrivals) init() { a.byUser = map[proto.ID]*arrival{} }

func (a *arrivals) begin(user proto.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byUser[user] == nil {
		a.byUser[user] = new(arrival)
	}
	a.byUser[user].unsettled++
}

// Arriving implements router.Courier.
func (b *Bridge) Arriving(user proto.ID, release func()) bool {
	b.arrivals.mu.Lock()
	defer b.arrivals.mu.Unlock()
	one := b.arrivals.byUser[user]
	if one != nil {
		one.releases = append(one.releases, release)
	}
	return one != nil
}

func (a *arrivals) settle(users ...proto.ID) {
	var releases []func()
	a.mu.Lock()
	for _, user := range users {
		one := a.byUser[user]
		if one.unsettled--; one.unsettled == 0 {
			releases = append(releases, one.releases...)
			delete(a.byUser, user)
		}
	}
	a.mu.Unlock()
	for _, release := range releases {
		release()
	}
}

// welcome settles users who have moved here, once their mail is gathered. It does not block.
func (b *Bridge) welcome(users []proto.ID) {
	a := &b.arrivals
	a.mu.Lock()
	defer a.mu.Unlock()
	a.newcomers = append(a.newcomers, users...)
	for len(a.newcomers) > 0 && a.gatherings < maxGatherings {
		group := a.newcomers[:min(len(a.newcomers), wire.MaxTags)]
		a.newcomers = a.newcomers[len(group):]
		a.gatherings++
		b.running.Go(func() {
			b.gather(group)
			a.settle(group...)
			a.mu.Lock()
			a.gatherings--
			a.mu.Unlock()
			b.welcome(nil)
		})
	}
}

// gather returns once the users' older mail has arrived, or cannot. It asks twice: when all peers
// have first answered, nothing is on its way to the last home any more, and when they have again,
// that has passed on all that it got.
func (b *Bridge) gather(users []proto.ID) {
	if !b.ready.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, handoverTime)
	defer cancel()
	b.awaitOwnBatches(ctx, users)
	peers, tags := slices.DeleteFunc(slices.Clone(b.peers), func(p *peer) bool { return p.Key.Equal(b.self) }), tagsOf(users)
	for range min(len(peers), 2) {
		var asking sync.WaitGroup
		for i, p := range peers {
			asking.Go(func() {
				if !p.askHandover(ctx, tags) {
					peers[i] = nil
				}
			})
		}
		asking.Wait()
		peers = without(peers, nil)
	}
}

// awaitOwnBatches waits for what this relay was itself sending to the last home. What is still
// unanswered then is kept from the users.
func (b *Bridge) awaitOwnBatches(ctx context.Context, users []proto.ID) {
	patience, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_ = b.poll(patience, func() (bool, error) {
		doubts, err := b.loadDoubts(ctx)
		return !slices.ContainsFunc(users, func(user proto.ID) bool { return doubts[user].holdsUp(b.opts.Clock.Now()) }), err
	})
}

// askHandover tells whether the peer has answered in full.
func (p *peer) askHandover(ctx context.Context, tags []store.Tag) bool {
	if l := p.newest(); l != nil {
		return p.askOver(ctx, l, tags)
	}
	return p.sendErrand(ctx, wire.Notes{Wanted: wire.Handover{Tags: tags}})
}

// askOver gives up in time even on a link that is clogged, where opening a stream heeds no deadline.
func (p *peer) askOver(ctx context.Context, l *link, tags []store.Tag) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(answerTime, cancel)
	defer silence.Stop()
	outcome := make(chan error, 1)
	p.running.Go(func() {
		outcome <- l.call(ctx, wire.ForHandover, func(stream net.Conn) error {
			if err := exchange(stream, &wire.Handover{Tags: tags}, &wire.Signal{}); err != nil {
				return err
			}
			silence.Stop()
			return wire.Read(stream, &wire.Signal{})
		})
	})
	select {
	case err := <-outcome:
		return err == nil
	case <-ctx.Done():
		return false
	}
}
