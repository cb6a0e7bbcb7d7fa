package router

import (
	"context"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Courier carries mail to other relays, and hears what it needs for that. Its methods must not
// block, call the router, or keep a slice.
type Courier interface {
	// Arrived tells of a login.
	Arrived(user proto.ID, at time.Time)
	// Arriving tells whether a user's earlier mail, to them or from them, may still be at another
	// relay. If so, it calls release when that ends.
	Arriving(user proto.ID, release func()) bool
	// Silent tells that a user's socket has left mail unconfirmed for too long.
	Silent(user proto.ID)
	// Waiting tells that mail has been stored for a user who has no socket on any node.
	Waiting(user proto.ID)
	// Typing gives it a typing status for such a user.
	Typing(from, to proto.ID, status []byte)
	// Blocked tells that a nuke block is in force, or with 0 that it has been lifted.
	Blocked(user proto.ID, until int64)
}

// What a Courier needs of the router, beside Send.

// Now is the time by which sequences are given: in a cluster, the cluster's.
func (r *Router) Now() time.Time {
	return r.opts.Clock.Now().Add(time.Duration(r.clockAhead.Load()) * time.Microsecond)
}

// SeqAt is the sequence that the node of this number gives at a Unix microsecond.
func SeqAt(unixMicro int64, node int) store.Seq {
	return store.Seq((unixMicro-seqEpoch)<<nodeBits | int64(node))
}

// SplitSeq undoes SeqAt.
func SplitSeq(seq store.Seq) (unixMicro int64, node int) {
	return int64(seq)>>nodeBits + seqEpoch, int(seq % MaxNodes)
}

// Present tells, for each user, whether they have a socket on any node. It blocks.
func (r *Router) Present(ctx context.Context, ids []proto.ID) []bool {
	present := make([]bool, len(ids))
	for i, id := range ids {
		present[i] = r.Online(id)
	}
	for i, others := range r.elsewhere(ctx, ids) {
		present[i] = present[i] || len(others) > 0
	}
	return present
}

// Detain keeps the sender of a new socket unsettled while what its user has sent from another relay
// may still wait there, and tells whether it does. It must send nothing meanwhile.
func (r *Router) Detain(s *Sender) bool {
	if r.opts.Courier == nil {
		return false
	}
	s.pending.Add(1)
	detained := r.opts.Courier.Arriving(s.ID, func() { s.settle(1) })
	if !detained {
		s.settle(1)
	}
	return detained
}

// Summon wakes a user without a socket to the mail that waits for them. It does not block.
func (r *Router) Summon(id proto.ID) {
	if !r.Online(id) {
		r.shardOf(&id).lane.summon(id)
	}
}

// Flush waits for a commit of the letters and removals that this node has under way.
func (r *Router) Flush(ctx context.Context) error {
	for _, l := range r.lanes {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// withholds tells whether a user must get no mail yet, since older mail may be on its way from
// another relay. If so, they get their next page when that ends.
func (l *lane) withholds(id proto.ID) bool {
	r := l.router
	// Online waits for a login under way, and so for its call of Arrived.
	return r.opts.Courier != nil && r.Online(id) && r.opts.Courier.Arriving(id, func() {
		l.later(func(context.Context) { r.Nudged(id) }) // behind this fetch's answer
	})
}

// withhold answers a fetch without a page. Mail that was held back is stored, and typing goes out.
func (s *Socket) withhold(standing *store.Standing) {
	u := s.user
	u.shard.mu.Lock()
	defer u.shard.mu.Unlock()
	s.endFetchLocked(standing)
	s.outbox.Poke()
	if !s.servesLocked() {
		return
	}
	u.behind = true
	s.spillLocked()
}
