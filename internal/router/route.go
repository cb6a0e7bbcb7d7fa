package router

import (
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// How long Tidy keeps what it knows of a user who is not here.
const (
	absenceLasts   = time.Second
	idleRouteLasts = 5 * time.Minute
)

type routeState uint8

const (
	stale    routeState = iota // the user must be located before the next message
	locating                   // the lane is doing that
	linked                     // mail goes to node
	local                      // mail goes to a socket here, or to the store
)

// route is this node's way to a user whom it does not serve. It belongs to the user's shard.
//
// Mail changes its way only when all that went the old way has been taken. What a node has written
// it stores before it lets the user go (presence.go), and what it stores it announces before it
// reports, so nothing overtakes.
type route struct {
	shard   *shard
	user    proto.ID
	state   routeState
	node    Node
	waiting []item // in order, for the way to be clear
	untaken int
	// since is when a local route was decided, or a linked one last used, in Unix microseconds.
	since int64
}

// routeLocked returns the route that mail for a user must take, or nil if it can go to their socket.
func (s *shard) routeLocked(u *user, id *proto.ID) *route {
	if s.router.opts.Remote == nil {
		return nil
	}
	t := s.routes[*id]
	switch {
	case u != nil && t != nil && t.idle():
		delete(s.routes, *id)
		return nil
	case u == nil && t == nil:
		if s.routes == nil {
			s.routes = map[proto.ID]*route{}
		}
		t = &route{shard: s, user: *id}
		s.routes[*id] = t
	}
	return t
}

func (t *route) idle() bool { return len(t.waiting) == 0 && t.untaken == 0 && t.state != locating }

func (t *route) pushLocked(it item) {
	t.shard.router.opts.Budget.Charge(int(it.weight))
	t.waiting = append(t.waiting, it)
	t.advanceLocked()
}

func (t *route) advanceLocked() {
	moved := 0
	for moved < len(t.waiting) && t.moveLocked(&t.waiting[moved]) {
		moved++
	}
	if moved > 0 {
		left := copy(t.waiting, t.waiting[moved:])
		clear(t.waiting[left:])
		if t.waiting = t.waiting[:left]; left == 0 && cap(t.waiting) > 1 {
			t.waiting = nil
		}
	}
}

// moveLocked sends an item on its way, if that is clear.
func (t *route) moveLocked(it *item) bool {
	s, opts, p := t.shard, &t.shard.router.opts, it.post
	if t.state == linked {
		t.since = p.accepted
		if it.state == fleeting {
			opts.Remote.Typing(Address{t.node, t.user}, p.from.ID, p.contentType)
			opts.Budget.Charge(-int(it.weight))
			p.Release()
			return true
		}
		affordable := it.weight <= allowance || !opts.Budget.Spent()
		if !p.durable && affordable && opts.Remote.Forward(t.node, &Consignment{route: t, item: *it}) {
			t.untaken++
			return true
		}
	}
	switch {
	case t.untaken > 0 || t.state == locating:
		return false
	case t.state == stale:
		t.state = locating
		s.lane.locate(lookup{user: t.user, reason: routing})
		return false
	}
	t.state = local
	opts.Budget.Charge(-int(it.weight))
	switch u := s.servedLocked(&t.user); {
	case it.state == fleeting:
		s.typeLocked(u, p.from.ID, t.user, p.contentType)
		p.Release()
	case u.refusesLocked(p):
		p.conclude(s.router.countRefusal(ErrBlocked), false)
		p.Release()
	default:
		s.placeLocked(u, &t.user, *it)
	}
	return true
}

// locatedLocked takes the answer to the route's lookup. node is 0 unless another node serves the user.
func (t *route) locatedLocked(node Node, now time.Time) {
	t.state, t.node, t.since = linked, node, now.UnixMicro()
	if node == 0 || t.shard.servedLocked(&t.user) != nil {
		t.state = local
	}
	t.advanceLocked()
}

// doubtLocked has a user located again before their next message.
func (s *shard) doubtLocked(id *proto.ID) {
	if t := s.routes[*id]; t != nil && t.state != locating {
		t.state = stale
		t.advanceLocked()
	}
}

// Moved tells that a node no longer serves a user.
func (r *Router) Moved(id proto.ID) {
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doubtLocked(&id)
}

// Tidy forgets routes that are no longer used and, unless the cluster is troubled, old confirmations.
// Call it about once a second.
func (r *Router) Tidy(now time.Time, troubled bool) {
	troubled = troubled || !r.opts.Mail.Healthy()
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for id, t := range s.routes {
			lasts := absenceLasts
			if t.state == linked {
				lasts = idleRouteLasts
			}
			if t.idle() && now.UnixMicro()-t.since > lasts.Microseconds() {
				delete(s.routes, id)
			}
		}
		if len(s.routes) == 0 {
			s.routes = nil
		}
		s.confirmed.age(now, troubled)
		s.mu.Unlock()
	}
}

// Consignment is a message that has been forwarded to another node, and is kept here until that is
// done with it. It ends with one call of Done or Failed. Its methods are called one at a time, and
// not under the router's locks.
type Consignment struct {
	route *route
	item  item
}

// Letter is the message. It borrows memory that lasts until the consignment ends.
func (c *Consignment) Letter() store.Letter { return c.item.post.letter(c.route.user, c.item.seq) }

// Taken tells that the other node has written the message to a live socket.
func (c *Consignment) Taken() {
	c.route.shard.mu.Lock()
	defer c.route.shard.mu.Unlock()
	if c.item.state == unsettled {
		c.item.state = live
		c.item.post.from.settle(1)
		c.clearWayLocked()
	}
}

func (c *Consignment) clearWayLocked() {
	c.route.untaken--
	c.route.advanceLocked()
}

// Done tells that the other node has had the message confirmed, or has stored or refused it.
func (c *Consignment) Done(refusal error) {
	s := c.route.shard
	s.router.opts.Budget.Charge(-int(c.item.weight))
	c.item.post.conclude(refusal, c.item.state == live)
	c.item.post.Release()
	if c.item.state == unsettled {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.clearWayLocked()
	}
}

// Failed stores the message, whose fate on the other node is unknown.
func (c *Consignment) Failed() {
	s, id := c.route.shard, &c.route.user
	s.router.opts.Budget.Charge(-int(c.item.weight))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.storeLocked(s.servedLocked(id), id, c.item)
	s.doubtLocked(id)
	if c.item.state == unsettled {
		c.clearWayLocked()
	}
}
