package router

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Send takes over a post, routes it to one recipient, and never blocks. A refusal that only the store
// can decide comes later, through the post's Sender.
func (r *Router) Send(p *Post, to proto.ID) error {
	s := r.shardOf(&to)
	s.mu.Lock()
	defer s.mu.Unlock()

	// Most messages go where the sender's last one went.
	u := p.from.last
	if u == nil || u.id != to || u.newest == nil || u.away {
		u = s.servedLocked(&to)
		p.from.last = u
	}
	if err := s.screenLocked(u, p); err != nil {
		p.Release()
		return err
	}
	if t := s.routeLocked(u, &to); t == nil {
		s.placeLocked(u, &to, s.newItemLocked(p))
	} else if len(p.frame) > allowance && r.opts.Budget.Overdrawn() {
		p.Release()
		return r.countRefusal(ErrBusy)
	} else {
		t.pushLocked(s.newItemLocked(p))
	}
	return nil
}

// screenLocked refuses what can be refused at once. u is nil for a user who is not served here.
func (s *shard) screenLocked(u *user, p *Post) error {
	if u.refusesLocked(p) {
		return s.router.countRefusal(ErrBlocked)
	}
	if s.lane.overloaded() && !u.takesLiveLocked(p) {
		return s.router.countRefusal(ErrBusy)
	}
	return nil
}

func (u *user) refusesLocked(p *Post) bool {
	return u != nil && p.kind != store.Nuke && !p.carried() && shutOut(u.standing, p.accepted/1e6)
}

func (u *user) takesLiveLocked(p *Post) bool {
	return u != nil && !p.durable && !u.behind && u.newest.fitsLocked(len(p.frame))
}

// newItemLocked accepts a post for one recipient, and takes over the reference.
func (s *shard) newItemLocked(p *Post) item {
	p.from.pending.Add(1)
	it := item{post: p, seq: p.origin.Seq, weight: int32(len(p.frame)), state: unsettled}
	if it.seq == 0 {
		it.seq = s.nextSeqLocked(p.accepted)
	}
	return it
}

// placeLocked gives an item to its recipient's socket, or else to the store.
func (s *shard) placeLocked(u *user, to *proto.ID, it item) {
	if u.takesLiveLocked(it.post) {
		u.newest.pushLocked(it)
	} else {
		s.storeLocked(u, to, it)
	}
}

func (s *shard) storeLocked(u *user, to *proto.ID, it item) {
	// Earlier mail goes first if a page may be read before the window is empty: by a fetch that is
	// under way, or by a node that has a newer socket and could not say so.
	if u != nil && (u.newest.fetching || s.router.opts.Remote != nil) {
		u.newest.spillLocked()
	}
	s.lane.store(*to, it, u == nil || u.newest.silent)
	if u != nil {
		u.fallBehindLocked()
	}
}

// shutOut tells whether a user may not receive mail at this time.
func shutOut(standing store.Standing, now int64) bool {
	return standing.BlockedUntil > now || standing.Access == store.Barred
}

// Members drops the sender and repeats from a broadcast's recipients, reordering them in place.
func Members(sender proto.ID, recipients []proto.ID) ([]proto.ID, error) {
	slices.SortFunc(recipients, compareIDs)
	members := slices.DeleteFunc(slices.Compact(recipients), func(id proto.ID) bool { return id == sender })
	switch {
	case len(members) == 0:
		return nil, ErrNoRecipients
	case len(members) > proto.MaxRecipients:
		return nil, ErrCrowd
	}
	return members, nil
}

func compareIDs(a, b proto.ID) int {
	x, y := binary.BigEndian.Uint64(a[:]), binary.BigEndian.Uint64(b[:])
	switch {
	case x < y:
		return -1
	case x > y:
		return 1
	}
	return bytes.Compare(a[:], b[:])
}

// Broadcast takes over a post, and sends it to each of Members. A recipient who is blocked or full
// is skipped. Any other refusal comes once, through the post's Sender.
func (r *Router) Broadcast(p *Post, members []proto.ID) {
	p.broadcast = true
	if p.kind == store.Message && p.size > store.MinSharedBody {
		p.body = uuid.New()
	}
	defer p.Release()
	p.share(len(members))
	for _, member := range members {
		if err := r.Send(p, member); err != nil {
			p.refuse(err)
		}
	}
}

// Typing passes a typing status on, if its recipient is online and keeping up.
func (r *Router) Typing(from proto.ID, to proto.ID, status []byte) {
	s := r.shardOf(&to)
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.servedLocked(&to)
	t := s.routeLocked(u, &to)
	if t == nil {
		s.typeLocked(u, from, to, status)
		return
	}
	p := borrowPost(len(status))
	p.from, p.contentType, p.accepted = &Sender{ID: from}, p.keep(0, status), t.since
	t.pushLocked(item{post: p, weight: int32(len(p.memory)), state: fleeting})
}

func (s *shard) typeLocked(u *user, from, to proto.ID, status []byte) {
	if u != nil {
		u.typeLocked(from, status)
	} else if courier := s.router.opts.Courier; courier != nil {
		courier.Typing(from, to, status)
	}
}

func (u *user) typeLocked(from proto.ID, status []byte) {
	if u.newest.fitsLocked(fieldRoom) {
		p := framedTyping(from, status)
		u.newest.pushLocked(item{post: p, weight: int32(len(p.frame)), state: fleeting})
		u.shard.counts.typing++
	}
}

// Congested tells that the store is slower than the senders. A sender that is not settled should
// then wait until it is.
func (r *Router) Congested() bool { return r.congested.Load() > 0 }
