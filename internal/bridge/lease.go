package bridge

import (
	"context"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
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
