package bridge

import (
	"context"
	"sync"
	"time"
)

// A node's turn to send to a peer is renewed every leaseEvery, and lasts for leaseLasts.
const (
	leaseEvery = time.Second
	leaseLasts = 5 * time.Second
)

// whileLeased calls send unless another node sends to the peer, and ends its context if that changes.
// A node that is late to notice does no harm: the peer takes mail from its newest stream only.
func (p *peer) whileLeased(ctx context.Context, send func(context.Context)) {
	if p.opts.Cluster == nil {
		send(ctx)
		return
	}
	renew := func() bool {
		held, _ := p.opts.DB.Lease(ctx, p.number, p.node, p.opts.Clock.Now().Add(leaseLasts).Unix())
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

// otherSender returns the node that sends to the peer if that is another and can be told things, or 0.
func (p *peer) otherSender(ctx context.Context) int64 {
	if p.opts.Cluster == nil || !p.opts.Cluster.Healthy() {
		return 0
	}
	if node, _ := p.opts.DB.Leaseholder(ctx, p.number); node != p.node { // none, if it cannot be read
		return node
	}
	return 0
}
