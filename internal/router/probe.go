package router

import (
	"context"
	"sync"

	"wiltkey-relay/proto"
)

// Prober is a socket's Outbox that can find out whether its phone is still there.
type Prober interface {
	// Probe returns once the phone has answered a ping, and so all that it sent before has been
	// read, or once the socket has left, which a silent one is made to do, or when ctx ends.
	Probe(ctx context.Context)
}

// Probe probes all sockets of a user, on every node. What those that ended had not confirmed is
// stored by the next Flush. It blocks.
func (r *Router) Probe(ctx context.Context, id proto.ID) {
	others := r.elsewhere(ctx, []proto.ID{id})[0]
	answers := make(chan struct{}, len(others))
	for _, other := range others {
		r.opts.Remote.Probe(Address{other.Node, id}, func() { answers <- struct{}{} })
	}
	r.probeHere(ctx, id)
	for range others {
		select {
		case <-answers:
		case <-ctx.Done():
		}
	}
}

// Probed probes a user's sockets for another node. It blocks, and done is called as by Asked.
func (r *Router) Probed(ctx context.Context, id proto.ID, done func()) {
	r.probeHere(ctx, id)
	_ = r.Flush(ctx) // for what they have sent; the other node needs an answer either way
	r.Asked(id, done)
}

func (r *Router) probeHere(ctx context.Context, id proto.ID) {
	var probing sync.WaitGroup
	defer probing.Wait()
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.users[id]; u != nil {
		for each := u.newest; each != nil; each = each.older {
			if prober, ok := each.outbox.(Prober); ok {
				probing.Go(func() { prober.Probe(ctx) })
			}
		}
	}
}
