package bridge

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
)

// maxUntold bounds the notes that wait for Redis.
const maxUntold = 1024

// siblings is the other nodes of this relay. What they are told only saves time: whenever a note may
// have been lost, they scan the queues. It is safe for concurrent use.
type siblings struct {
	untold chan wire.Notes
	// lost rings when a note was not sent.
	lost router.Bell
	// errands holds an *atomic.Bool for each errand under way, by its number: whether it is done.
	errands sync.Map
}

func (s *siblings) init() { s.untold, s.lost = make(chan wire.Notes, maxUntold), router.NewBell() }

// channel has the relay's key in it, since channels know nothing of Redis's databases.
func (b *Bridge) channel() string { return fmt.Sprintf("wk:bridge2:%x", b.self[:8]) }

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
	b.contest(notes.Claimed.Tags)
	if notes.Lost {
		b.catchUp()
	}
	if len(notes.Typing.Statuses) > 0 {
		b.passStatuses(notes.Typing.Statuses, false)
	}
	if done, ok := b.siblings.errands.Load(notes.Done); ok {
		done.(*atomic.Bool).Store(true)
	}
	for _, p := range b.peers {
		if notes.News && p.forwarder.Load() != nil {
			p.ourNews.Poke()
		}
		if notes.ErrandNode == b.node && notes.ErrandPeer == p.number {
			b.running.Go(func() { p.runErrand(notes) })
		}
	}
}

// sendErrand has the node that sends to the peer do what this one cannot, and tells whether it has.
func (p *peer) sendErrand(ctx context.Context, errand wire.Notes) bool {
	if errand.ErrandNode = p.otherSender(ctx); errand.ErrandNode == 0 {
		return false
	}
	errand.Errand, errand.ErrandPeer = 1+rand.Int64N(1<<62), p.number
	var done atomic.Bool
	p.siblings.errands.Store(errand.Errand, &done)
	defer p.siblings.errands.Delete(errand.Errand)
	p.tell(errand)
	// That node may die, and never answer.
	_ = p.poll(ctx, func() (bool, error) { return done.Load() || p.otherSender(ctx) != errand.ErrandNode, nil })
	return done.Load()
}

func (p *peer) runErrand(errand *wire.Notes) {
	ctx, cancel := context.WithTimeout(p.ctx, handoverTime)
	defer cancel()
	defer p.tell(wire.Notes{Done: errand.Errand})
	if errand.Senders == nil {
		if l := p.newest(); l != nil {
			p.askOver(ctx, l, errand.Wanted.Tags)
		}
	} else if f := p.awaitForwarder(ctx); f != nil {
		_ = f.awaitMailOf(ctx, errand.Senders) // the other node can do no better
	}
}
