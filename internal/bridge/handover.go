package bridge

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// lingerTime is how long a socket that is alive gets to take the mail of a user who has moved.
const lingerTime = time.Second

// handOver answers at once, and again when the peer's new users have left nothing behind here: no
// dead socket, no mail for them, and none that they have sent abroad.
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
	homes, err := p.opts.DB.Homes(ctx, wanted.Tags)
	if err != nil {
		return err
	}
	var former []proto.ID
	for _, home := range homes {
		if home.ID != (proto.ID{}) {
			former = append(former, home.ID)
		}
	}
	if err := p.awaitProbes(ctx, former); err != nil {
		return err
	}
	if err := p.router.Flush(ctx); err != nil {
		return err
	}
	if err := p.awaitMailFor(ctx, append(p.waiting.named(wanted.Tags), former...)); err != nil {
		return err
	}
	if err := p.awaitOutbound(ctx, former); err != nil {
		return err
	}
	return wire.Write(stream, &wire.Signal{})
}

// awaitProbes does not wait for a user who has moved on: if that is to this relay, their socket
// is itself waiting for a handover.
func (p *peer) awaitProbes(ctx context.Context, users []proto.ID) error {
	ctx, cancel := context.WithCancel(ctx)
	var probing sync.WaitGroup
	defer probing.Wait()
	defer cancel()
	begun, over, tags := make([]bool, len(users)), make([]atomic.Bool, len(users)), tagsOf(users)
	return p.poll(ctx, func() (bool, error) {
		homes, err := p.opts.DB.Homes(ctx, tags)
		done := true
		for i := range homes {
			if !homes[i].At(p.number) || over[i].Load() {
				continue
			}
			if done = false; !begun[i] {
				begun[i] = true
				probing.Go(func() {
					p.router.Probe(ctx, users[i])
					over[i].Store(true)
				})
			}
		}
		return done, err
	})
}

// awaitMailFor returns once the mail that waits for users has gone to the peer.
func (p *peer) awaitMailFor(ctx context.Context, users []proto.ID) error {
	began := p.router.Now()
	p.waiting.add(true, users...)
	return p.poll(ctx, func() (bool, error) {
		var left []proto.ID
		for ids := range slices.Chunk(users, pagesAtOnce) {
			owed, err := p.owed(ctx, ids, began)
			if err != nil {
				return false, err
			}
			left = append(left, owed...)
		}
		users = left
		return len(users) == 0, nil
	})
}

// owed returns the users for whom mail from before a time has yet to go to the peer.
func (p *peer) owed(ctx context.Context, ids []proto.ID, before time.Time) (users []proto.ID, err error) {
	// In this order: what a socket leaves behind is stored by the time that the others see it gone.
	present := p.router.Present(ctx, ids)
	if err := p.router.Flush(ctx); err != nil {
		return nil, err
	}
	homes, err := p.opts.DB.Homes(ctx, tagsOf(ids))
	if err != nil {
		return nil, err
	}
	doubts, err := p.readDoubts(ctx, p)
	if err != nil {
		return nil, err
	}
	queries := make([]store.Query, len(ids))
	for i, id := range ids {
		if queries[i] = (store.Query{Recipient: id, MaxBytes: 1}); !doubts[id].holdsUp(p.opts.Clock.Now()) {
			queries[i].Skip = doubts[id].seqs
		}
	}
	pages, err := p.opts.Mail.Fetch(ctx, queries)
	for i, page := range pages {
		stays := present[i] && p.router.Now().Sub(before) > lingerTime
		if !stays && homes[i].At(p.number) && len(page.Letters) > 0 && leavesBefore(&page.Letters[0], before) {
			users = append(users, ids[i])
		}
	}
	return users, err
}

// leavesBefore tells whether a letter was accepted before a time, and may cross another link.
func leavesBefore(l *store.Letter, before time.Time) bool {
	accepted, _ := router.SplitSeq(l.Seq)
	return accepted <= before.UnixMicro() && l.Hops < maxHops
}
