package router

import (
	"slices"

	"wiltkey-relay/store"
)

// fallBehindLocked notes that the store may hold mail for the user.
func (u *user) fallBehindLocked() {
	was := u.behind
	u.behind = true
	if !was && u.newest.window != nil {
		u.newest.outbox.Poke() // for a ping, since the page must wait for the pong
	}
	u.newest.catchUpLocked()
}

// catchUpLocked asks for the next page, if one is needed and the socket has confirmed all that it
// was sent. The front of the queue is then exactly what it has not had, so there is no cursor that
// late mail could slip behind.
func (s *Socket) catchUpLocked() {
	switch {
	case s.window != nil || s.fetching:
	case s.occupied:
		s.outbox.Poke()
	case s.user.behind && s.servesLocked():
		s.fetchLocked(false)
	}
}

func (s *Socket) fetchLocked(login bool) {
	u := s.user
	u.behind, s.fetching = false, true
	f := fetch{socket: s, skip: slices.Clone(s.offered), login: login}
	if u.placing > 0 {
		u.deferred = append(u.deferred, f)
	} else {
		u.shard.lane.fetch(f)
	}
}

// receive takes the answer to fetchLocked, and tells whether to ask again after a pause. standing
// is nil if it could not be read.
func (s *Socket) receive(page store.Page, standing *store.Standing, now int64) (again bool) {
	u := s.user
	items, weight := frameLetters(&page)
	u.shard.mu.Lock()
	defer u.shard.mu.Unlock()

	s.endFetchLocked(standing)
	starved := weight > allowance && u.shard.router.opts.Budget.Overdrawn()
	if !s.servesLocked() || starved {
		for _, it := range items {
			it.post.Release()
		}
		if !s.servesLocked() {
			s.catchUpLocked()
			return false
		}
		items = nil
	}
	items = u.dropRepeatsLocked(items)

	// Mail that was held back may follow the page only if nothing in the store belongs between.
	u.behind = u.behind || page.More || starved
	held := s.window
	if held != nil && (u.behind || shutOut(u.standing, now) || len(items) > 0 && !held.fitsBehind(items, weight)) {
		s.spillLocked()
		u.behind = true
	}
	if held = s.window; held != nil && len(items) > 0 {
		for i := range held.items {
			items = append(items, held.items[i].item)
		}
		held.truncate(0)
		held.bytes, held.held = 0, 0
	}
	for _, it := range items {
		if it.state == stored {
			u.lastFetched = max(u.lastFetched, it.seq)
		}
		s.pushLocked(it)
	}
	s.inline = page.HasInline && !u.behind
	if s.window != nil || s.inline {
		s.outbox.Poke()
	}
	if !starved {
		s.catchUpLocked()
	}
	return starved || page.Partial || standing == nil
}

func (s *Socket) endFetchLocked(standing *store.Standing) {
	s.fetching = false
	if standing != nil && !s.left {
		s.user.setStandingLocked(*standing)
	}
}

// fitsBehind tells whether mail that was held back can follow a page as it is. Mail from another
// node may be on the page too, if that node has stored it meanwhile.
func (w *window) fitsBehind(page []item, weight int) bool {
	last := page[len(page)-1].seq
	return weight+w.bytes <= maxWindow &&
		!slices.ContainsFunc(w.items, func(it slot) bool { return it.state != fleeting && it.seq <= last })
}

// frameLetters frames as much of a page as a window takes, and notes in More if that is not all.
func frameLetters(page *store.Page) (items []item, weight int) {
	if len(page.Letters) > 0 {
		items = make([]item, 0, len(page.Letters))
	}
	for i := range page.Letters {
		l := &page.Letters[i]
		p := framedLetter(l)
		if i > 0 && weight+len(p.frame) > maxWindow {
			p.Release()
			page.More = true
			break
		}
		it := item{post: p, seq: l.Seq, weight: int32(len(p.frame)), state: stored}
		if l.Kind == store.Offer {
			it.state = offer
		}
		items = append(items, it)
		weight += len(p.frame)
	}
	return items, weight
}

// retry asks again for a page that could not be had in full.
func (s *Socket) retry() {
	u := s.user
	u.shard.mu.Lock()
	defer u.shard.mu.Unlock()
	if s.servesLocked() {
		u.fallBehindLocked()
	}
}
