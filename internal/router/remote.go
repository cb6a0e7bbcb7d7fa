package router

import (
	"context"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Node names one run of one relay process in a cluster.
type Node uint64

// Presence is the sockets that one node has of one user, by the times of their logins, newest first.
type Presence struct {
	Node   Node
	Logins []int64
}

// Inquiry asks where a user is.
type Inquiry struct {
	User proto.ID
	// Announce first publishes Logins, which may be none, as this node's presence of the user.
	Announce bool
	Logins   []int64
}

// Address is a user on a node.
type Address struct {
	Node Node
	User proto.ID
}

// Remote is the other nodes of a cluster. What it sends to a node arrives in order. If anything may
// have been lost, it fails that node's consignments, and that node calls Sweep. Only methods that
// take a context may block, and no method calls the router before it returns.
type Remote interface {
	// Locate returns each user's presence on the other nodes.
	Locate(ctx context.Context, inquiries []Inquiry) ([][]Presence, error)
	// Nudge has Nudged called for each address, before anything that any node sends there later.
	Nudge(ctx context.Context, addresses []Address)
	// Forward has Accept called with a message, unless it returns false, and later reports to c.
	Forward(node Node, c *Consignment) bool
	// Typing has AcceptTyping called.
	Typing(to Address, from proto.ID, status []byte)
	// Ask has Asked called. It calls answered, which may be nil, when that has finished or cannot.
	Ask(about Address, answered func())
	// Probe is Ask, but has Probed called.
	Probe(about Address, answered func())
	// Refresh has Refreshed called on every node.
	Refresh(ctx context.Context, user proto.ID)
}

// Home is the node from which a message was forwarded. It keeps the message until Done. The methods
// are called under the router's locks.
type Home interface {
	// Taken tells that the message has been written to a live socket.
	Taken()
	// Done tells that it has been confirmed, stored or refused.
	Done(refusal error)
}

// SetNode gives the router its number in the cluster, below ClusterNodes, and how far the cluster's clock
// is ahead of its own. Sequences and logins of different nodes then compare by time, and never collide.
func (r *Router) SetNode(number int, ahead time.Duration) {
	r.nodeNumber.Store(int64(number))
	r.clockAhead.Store(ahead.Microseconds())
}

// Accept routes a letter that another node has forwarded, and tells whether this node is the right
// one for its recipient. If not, the letter is stored.
func (r *Router) Accept(l *store.Letter, home Home, now time.Time) (here bool) {
	p := NewMessage(&Sender{ID: l.Sender, Payer: l.Payer, home: home}, l.ContentType, l.Envelope, l.Size, now)
	p.body, p.origin.Seq = l.Body, l.Seq

	s := r.shardOf(&l.Recipient)
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.servedLocked(&l.Recipient)
	if err := s.screenLocked(u, p); err != nil {
		p.Release()
		home.Done(err)
		return u != nil
	}
	// A letter that was long on its way may have come through the store already, which would know.
	p.durable = u != nil && l.Seq <= u.lastFetched
	s.placeLocked(u, &l.Recipient, s.newItemLocked(p))
	return u != nil
}

// AcceptTyping is Accept for a typing status.
func (r *Router) AcceptTyping(from, to proto.ID, status []byte) (here bool) {
	s := r.shardOf(&to)
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.servedLocked(&to)
	if u != nil {
		u.typeLocked(from, status)
	}
	return u != nil
}

// Nudged tells that another node has stored mail for a user.
func (r *Router) Nudged(id proto.ID) {
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.servedLocked(&id); u != nil {
		u.fallBehindLocked()
	}
}

// Refreshed tells that another node has changed a user's standing. It does not block.
func (r *Router) Refreshed(id proto.ID) {
	if r.Online(id) {
		r.shardOf(&id).lane.later(func(ctx context.Context) { _ = r.reloadStanding(ctx, id) })
	}
}

// Doubt tells that nudges may have been missed. No live mail then overtakes what they were about,
// however long the Sweep takes to get there. It does not block.
func (r *Router) Doubt() {
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for _, u := range s.users {
			u.behind = true
		}
		s.mu.Unlock()
	}
}

// sweptAtOnce is how many users Sweep gives the lanes before it waits for them.
const sweptAtOnce = 2000

// Sweep makes up for whatever other nodes may have failed to tell this one: it announces every user
// again, and looks for their mail. It leaves the stores half of their time.
func (r *Router) Sweep(ctx context.Context) {
	clock, given := r.opts.Clock, 0
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		given += len(s.users)
		for id := range s.users {
			s.lane.locate(lookup{user: id, reason: swept})
		}
		s.mu.Unlock()
		if given < sweptAtOnce {
			continue
		}
		given = 0
		began := clock.Now()
		if r.Flush(ctx) != nil {
			return
		}
		select {
		case <-clock.After(clock.Since(began)):
		case <-ctx.Done():
		}
	}
	_ = r.Flush(ctx) // so that sweeps do not pile up
}
