package bridge

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/store"
)

const (
	// A node's turn to send to a peer is renewed every leaseEvery, and lasts for leaseLasts.
	leaseEvery = time.Second
	leaseLasts = 5 * time.Second
	// maxUntold bounds the notes that wait for Redis.
	maxUntold = 1024
)

// siblings is the other nodes of this relay. What they are told only saves time: whenever a note may
// have been lost, they scan the queues. It is safe for concurrent use.
type siblings struct {
	untold chan wire.Notes
	// lost rings when a note was not sent.
	lost router.Bell
	// errands holds a bell for each errand under way, by its number.
	errands sync.Map
}

func (s *siblings) init() { s.untold, s.lost = make(chan wire.Notes, maxUntold), router.NewBell() }

// channel has the relay's key in it, since channels know nothing of Redis's databases.
func (b *Bridge) channel() string { return fmt.Sprintf("wk:bridge1:%x", b.self[:8]) }

// tell does not block.
func (b *Bridge) tell(notes wire.Notes) {
	if b.opts.Cluster != nil && !offer(b.siblings.untold, notes) {
		b.siblings.lost.Poke()
	}
}

func (b *Bridge) keepTelling() {
	for {
		var notes wire.Notes
		select {
		case <-b.ctx.Done():
			return
		case notes = <-b.siblings.untold:
		case <-b.siblings.lost:
			notes.Lost = true
		}
		notes.From = b.node
		data, _ := wire.Append(nil, &notes) // all lists are cut to size
		client, ok := b.opts.Cluster.Client()
		if ok && client.Do(b.ctx, client.B().Publish().Channel(b.channel()).Message(rueidis.BinaryString(data)).Build()).Error() == nil {
			continue
		}
		if b.siblings.lost.Poke(); notes.Lost {
			b.sleep(b.ctx, retryEvery)
		}
	}
}

func (b *Bridge) keepListening() {
	b.running.Go(func() {
		for b.sleep(b.ctx, leaseEvery) {
			b.loadBlocks(b.ctx)
		}
	})
	for {
		if client, ok := b.opts.Cluster.Client(); ok {
			b.listen(client)
		}
		if !b.sleep(b.ctx, retryEvery) {
			return
		}
		b.catchUp() // for as long as Redis is down, this is how mail from other nodes is found
	}
}

func (b *Bridge) listen(client rueidis.Client) {
	own, release := client.Dedicate()
	defer release()
	defer own.Close()
	ctx := rueidis.WithOnSubscriptionHook(b.ctx, func(rueidis.PubSubSubscription) { b.catchUp() })
	_ = own.Receive(ctx, own.B().Subscribe().Channel(b.channel()).Build(), func(m rueidis.PubSubMessage) {
		var notes wire.Notes
		if wire.Parse([]byte(m.Message), &notes) == nil && notes.From != b.node {
			b.hear(&notes)
		}
	})
}

func (b *Bridge) catchUp() {
	b.waiting.scan.Poke()
	for _, p := range b.peers {
		p.ourNews.Poke()
	}
}

func (b *Bridge) hear(notes *wire.Notes) {
	b.waiting.add(false, notes.Waiting...)
	b.follow(notes.Claimed.Tags)
	if notes.Lost {
		b.catchUp()
	}
	if len(notes.Typing.Statuses) > 0 {
		b.passStatuses(notes.Typing.Statuses, false)
	}
	if done, ok := b.siblings.errands.Load(notes.Done); ok {
		done.(router.Bell).Poke()
	}
	for _, p := range b.peers {
		if notes.Sending == p.number {
			p.sentElsewhere.Store(b.opts.Clock.Now().Unix())
		}
		if p.forwarder.Load() == nil {
			continue
		}
		if notes.News {
			p.ourNews.Poke()
		}
		if notes.ErrandPeer == p.number {
			b.running.Go(func() { p.runErrand(notes) })
		}
	}
}

// sendErrand is askHandover on a node that has no link of its own.
func (p *peer) sendErrand(ctx context.Context, tags []store.Tag) bool {
	if p.opts.Clock.Now().Unix()-p.sentElsewhere.Load() > seconds(2*leaseEvery) {
		return false
	}
	errand, done := 1+rand.Int64N(1<<62), router.NewBell()
	p.siblings.errands.Store(errand, done)
	defer p.siblings.errands.Delete(errand)
	p.tell(wire.Notes{Errand: errand, ErrandPeer: p.number, Wanted: wire.Handover{Tags: tags}})
	return p.await(ctx, done, handoverTime)
}

func (p *peer) runErrand(notes *wire.Notes) {
	ctx, cancel := context.WithTimeout(p.ctx, handoverTime)
	defer cancel()
	if p.newest() != nil {
		p.askHandover(ctx, notes.Wanted.Tags)
	}
	p.tell(wire.Notes{Done: notes.Errand})
}

// whileLeased calls send unless another node sends to the peer, and ends its context if that changes.
// A node that is late to notice does no harm: the peer takes mail from its newest stream only.
func (p *peer) whileLeased(ctx context.Context, send func(context.Context)) {
	if p.opts.Cluster == nil {
		send(ctx)
		return
	}
	renew := func() bool {
		held, _ := p.opts.DB.Lease(ctx, p.number, p.node, p.opts.Clock.Now().Add(leaseLasts).Unix())
		if held {
			p.tell(wire.Notes{Sending: p.number})
		}
		return held
	}
	if !renew() {
		return
	}
	leased, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer cancel()
		for p.sleep(leased, leaseEvery) && renew() {
			continue
		}
	})
	send(leased)
	cancel()
	renewing.Wait()
	_, _ = p.opts.DB.Lease(context.WithoutCancel(ctx), p.number, p.node, 0) // or else it lapses
}
