package router

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Send routes a post to one recipient, and never blocks. A refusal that only the store can decide
// comes later, through the post's Sender.
func (r *Router) Send(p *Post, to proto.ID) error {
	s := r.shardOf(&to)
	s.mu.Lock()
	defer s.mu.Unlock()

	u := s.users[to]
	if u != nil && p.kind != store.Nuke && shutOut(u.standing, p.accepted/1e6) {
		return r.countRefusal(ErrBlocked)
	}
	live := u != nil && !p.durable && !u.behind && u.newest.fitsLocked(len(p.frame))
	if !live && s.lane.overloaded() {
		return r.countRefusal(ErrBusy)
	}
	p.from.pending.Add(1)
	it := item{post: p.retain(), seq: p.origin.Seq, weight: int32(len(p.frame)), state: unsettled}
	if it.seq == 0 {
		it.seq = s.nextSeqLocked(p.accepted)
	}
	if live {
		u.newest.pushLocked(it)
		return nil
	}
	if u != nil && u.newest.fetching {
		u.newest.spillLocked(false)
	}
	s.lane.store(to, it, u == nil || u.newest.silent)
	if u != nil {
		u.fallBehindLocked()
	}
	return nil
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

// Broadcast sends a post to each of Members. A recipient who is blocked or full is skipped. Any
// other refusal comes once, through the post's Sender.
func (r *Router) Broadcast(p *Post, members []proto.ID) {
	p.broadcast = true
	if p.kind == store.Message && p.size > store.MinSharedBody {
		p.body = uuid.New()
	}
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
	if u := s.users[to]; u == nil && r.opts.Courier != nil {
		r.opts.Courier.Typing(from, to, status)
	} else if u != nil && u.newest.fitsLocked(fieldRoom) {
		p := framedTyping(from, status)
		u.newest.pushLocked(item{post: p, weight: int32(len(p.frame)), state: fleeting})
		s.counts.typing++
	}
}

// Congested tells that the store is slower than the senders. A sender that is not settled should
// then wait until it is.
func (r *Router) Congested() bool { return r.congested.Load() > 0 }
