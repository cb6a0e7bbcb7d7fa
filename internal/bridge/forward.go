package bridge

import (
	"context"
	"net"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
)

const (
	// After a batch the forwarder rests for a time that grows with it: larger ones cost less for
	// each letter, and a single letter goes at once.
	restPerLetter = 50 * time.Microsecond
	longestRest   = 100 * time.Millisecond
	// idleAfter is the quiet after which the peer may forget the last batch.
	idleAfter = time.Second
)

// forwarder sends queues to a peer over one stream, one batch at a time. Except for its backlog it
// belongs to one goroutine.
type forwarder struct {
	*peer
	link    *link
	stream  net.Conn
	backlog backlog
	aside   map[proto.ID]*setAside
	uploads uploads
	// laden tells that a cargo is noted.
	laden bool
	// firstScan is the number of the scan that fills the backlog.
	firstScan int64
}

func newForwarder(p *peer, l *link, stream net.Conn) *forwarder {
	f := &forwarder{peer: p, link: l, stream: stream, aside: map[proto.ID]*setAside{}}
	f.backlog.init()
	return f
}

// keepSending forwards over the newest link, whenever this node has one and no other node sends.
func (p *peer) keepSending() {
	for p.ctx.Err() == nil {
		l := p.newest()
		if l == nil {
			p.await(p.ctx, p.relinked, time.Hour)
			continue
		}
		ctx, cancel := context.WithCancel(l.ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			defer cancel()
			for p.await(ctx, p.relinked, time.Hour) && p.newest() == l {
				continue
			}
		})
		p.whileLeased(ctx, func(ctx context.Context) {
			_ = l.call(ctx, wire.ForMail, func(stream net.Conn) error { return p.forward(ctx, l, stream) })
		})
		p.sleep(ctx, retryEvery)
		cancel()
		watching.Wait()
	}
}

func (p *peer) forward(ctx context.Context, l *link, stream net.Conn) error {
	f := newForwarder(p, l, stream)
	ctx, cancel := context.WithCancel(ctx)
	defer f.uploads.running.Wait()
	defer cancel()

	var receipt wire.Receipt
	if err := wire.Read(stream, &receipt); err != nil {
		return err
	}
	if err := f.settleCargo(ctx, receipt.Entries); err != nil {
		return err
	}
	// Mail must not go to a home that the user has left while the link was down.
	if err := p.readClaims(ctx, l); err != nil {
		return err
	}
	p.files.Nudge()
	f.firstScan = p.waiting.scansBegun.Load() + 1
	p.forwarder.Store(f)
	defer p.waiting.scan.Poke() // for queues in the backlog whose home has changed
	defer p.forwarder.Store(nil)
	p.waiting.scan.Poke()
	p.ourNews.Poke() // what other nodes have said until now has gone unheeded

	for idle, busyAt := false, (time.Time{}); ; {
		now := p.opts.Clock.Now()
		f.collectUploads(now)
		pause := f.reopenDue(now)
		if users := f.backlog.take(queuesPerBatch); len(users) > 0 {
			sent, err := f.round(ctx, users)
			if err != nil {
				return err
			}
			if sent > 0 {
				idle, busyAt = false, now
			}
			p.sleep(ctx, min(time.Duration(sent)*restPerLetter, longestRest))
			continue
		}
		if !idle && now.Sub(busyAt) >= idleAfter {
			if err := exchange(stream, &wire.Batch{}, &wire.Verdicts{}); err != nil {
				return err
			}
			idle = true
		}
		if !idle {
			pause = min(pause, idleAfter)
		}
		if !p.await(ctx, f.backlog.news, pause) {
			return ctx.Err()
		}
	}
}
