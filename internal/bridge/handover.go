package bridge

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// handoverTime is the longest that a user who has moved waits for their older mail, and
	// answerTime the longest that a peer which does not answer adds to that.
	handoverTime = 15 * time.Second
	answerTime   = 2 * time.Second
	// leavingTime is how long a user who has moved may still seem to be here, before they count as staying.
	leavingTime = time.Second
)

// gather returns once the mail that was waiting for users who have moved here has arrived, or
// cannot. It asks twice: when all peers have first answered, nothing is on its way to the last home
// any more, and when they have again, that has passed on all that it got.
func (b *Bridge) gather(tags []store.Tag) {
	if !b.ready.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, handoverTime)
	defer cancel()
	b.awaitOwnBatches(ctx, tags)
	peers := slices.Clone(b.peers)
	for range 2 {
		var asking sync.WaitGroup
		for i, p := range peers {
			asking.Go(func() {
				if !p.askHandover(ctx, tags) {
					peers[i] = nil
				}
			})
		}
		asking.Wait()
		if peers = without(peers, nil); len(b.peers) == 1 {
			return
		}
	}
}

// awaitOwnBatches waits for what this relay was itself sending to the last home.
func (b *Bridge) awaitOwnBatches(ctx context.Context, tags []store.Tag) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_ = b.poll(ctx, func() (bool, error) {
		carried, err := b.opts.DB.Carried(ctx)
		return !slices.ContainsFunc(tags, func(tag store.Tag) bool { return carried[tag] != store.Here }), err
	})
}

func (b *Bridge) poll(ctx context.Context, done func() (bool, error)) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !b.sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// askHandover tells whether the peer has answered in full.
func (p *peer) askHandover(ctx context.Context, tags []store.Tag) bool {
	l := p.newest()
	if l == nil {
		return p.sendErrand(ctx, tags)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(answerTime, cancel)
	defer silence.Stop()
	return l.call(ctx, wire.ForHandover, func(stream net.Conn) error {
		if err := exchange(stream, &wire.Handover{Tags: tags}, &wire.Signal{}); err != nil {
			return err
		}
		silence.Stop()
		return wire.Read(stream, &wire.Signal{})
	}) == nil
}

// handOver answers at once, and again when the mail that waits here for the peer's new users is there.
func (p *peer) handOver(l *link, stream net.Conn) error {
	ctx, cancel := context.WithTimeout(l.ctx, handoverTime)
	defer cancel()
	var wanted wire.Handover
	if err := wire.Read(stream, &wanted); err != nil {
		return err
	}
	if err := wire.Write(stream, &wire.Signal{}); err != nil {
		return err
	}
	if err := p.readClaims(ctx, l); err != nil {
		return err
	}
	if err := p.router.Flush(ctx); err != nil {
		return err
	}
	began, users := p.router.Now(), map[proto.ID]bool{}
	for _, user := range p.waiting.named(wanted.Tags) {
		users[user] = true
		p.Waiting(user)
	}
	err := p.poll(ctx, func() (bool, error) {
		err := p.dropHandedOver(ctx, users, began)
		return len(users) == 0, err
	})
	if err != nil {
		return err
	}
	return wire.Write(stream, &wire.Signal{})
}

// dropHandedOver keeps the users for whom mail from before a time has yet to go to the peer.
func (p *peer) dropHandedOver(ctx context.Context, users map[proto.ID]bool, before time.Time) error {
	for ids := range slices.Chunk(slices.Collect(maps.Keys(users)), pagesAtOnce) {
		queries := make([]store.Query, len(ids))
		for i, id := range ids {
			queries[i] = store.Query{Recipient: id, MaxBytes: 1}
		}
		// In this order: what a socket leaves behind is stored by the time that the others see it gone.
		present := p.router.Present(ctx, ids)
		if err := p.router.Flush(ctx); err != nil {
			return err
		}
		homes, err := p.opts.DB.Homes(ctx, tagsOf(ids))
		if err != nil {
			return err
		}
		pages, err := p.opts.Mail.Fetch(ctx, queries)
		if err != nil {
			return err
		}
		for i, id := range ids {
			waits := present[i] && p.router.Now().Sub(before) < leavingTime
			if !present[i] && len(pages[i].Letters) > 0 {
				front := &pages[i].Letters[0]
				accepted, _ := router.SplitSeq(front.Seq)
				waits = accepted <= before.UnixMicro() && front.Hops < maxHops
			}
			if !waits || !homes[i].At(p.number) {
				delete(users, id)
			}
		}
	}
	return nil
}
