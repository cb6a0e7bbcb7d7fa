package router

import (
	"context"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxSockets is how many sockets one user may have. One more evicts the oldest.
const maxSockets = 4

// Socket is the router's side of one logged-in socket. Its methods are safe for concurrent use.
type Socket struct {
	user   *user
	outbox Outbox
	login  int64 // in a cluster: when, by its clock

	// Guarded by the user's shard.
	older   *Socket
	window  *window     // nil while there is no unconfirmed mail
	offered []store.Seq // ascending: the file offers that were written to this socket
	pings
	// fetching tells that a page is on its way. Until then the window holds new mail back.
	fetching bool
	silent   bool // mail is overdue
	occupied bool // its outbox is busy with one long frame
	inline   bool // an inline file may be waiting, and the outbox has not been told
	evicted  bool
	left     bool
}

// Join makes a socket the one that gets a user's mail. standing is as the login found it.
func (r *Router) Join(id proto.ID, standing store.Standing, outbox Outbox) *Socket {
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()

	u := s.users[id]
	if u == nil {
		if s.users == nil {
			s.users = map[proto.ID]*user{}
		}
		u = &user{shard: s, id: id, standing: standing}
		s.users[id] = u
	} else {
		u.newest.standDownLocked()
	}
	socket := &Socket{user: u, outbox: outbox, older: u.newest}
	if r.opts.Remote != nil {
		socket.login = int64(s.nextSeqLocked(r.opts.Clock.Now().UnixMicro()))
	}
	u.newest, u.away = socket, false
	count := 0
	for each := socket; each != nil; each = each.older {
		if count++; count > maxSockets {
			each.evictLocked()
			break
		}
	}
	s.counts.sockets++
	u.announceLocked()
	socket.fetchLocked(true)
	if r.opts.Courier != nil {
		r.opts.Courier.Arrived(id, r.Now())
	}
	return socket
}

// Leave stops the socket's mail. What it has not confirmed returns to the queue, from where a
// late pong still removes it.
func (s *Socket) Leave() {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	s.leaveLocked()
}

func (s *Socket) leaveLocked() {
	if s.left {
		return
	}
	u := s.user
	s.left = true
	u.shard.counts.sockets--
	if u.newest != s {
		newer := u.newest
		for newer.older != s {
			newer = newer.older
		}
		newer.older, s.older = s.older, nil
		u.announceLocked()
		return
	}
	owed := s.window != nil || s.fetching || u.behind
	s.standDownLocked()
	if owed && !u.away && (s.older == nil || s.older.silent) {
		u.summonLocked()
	}
	u.newest, s.older = s.older, nil
	if u.newest == nil {
		delete(u.shard.users, u.id)
		u.announceLocked()
		return
	}
	u.newest.offered = nil
	u.announceLocked()
	u.fallBehindLocked()
}

// servesLocked tells whether the socket is the one that gets its user's mail.
func (s *Socket) servesLocked() bool { return s.user.newest == s && !s.user.away }

func (s *Socket) evictLocked() {
	s.evicted = true
	s.leaveLocked()
	s.outbox.Poke()
}

// standDownLocked ends the socket's turn as the newest. Its window keeps the sequences of what it
// was sent, so that its pongs count, and so that it gets none of that again if its turn returns.
func (s *Socket) standDownLocked() {
	s.spillLocked()
	if w := s.window; w != nil { // the typing statuses
		for i := w.written; i < len(w.items); i++ {
			w.forget(&w.items[i])
		}
		w.truncate(w.written)
		s.tidyLocked()
	}
	s.inline = false
	s.outbox.Poke()
}

// spillLocked sends all mail that exists only in the window to the store, and cuts out the mail that
// has not been written. Typing statuses stay, since the store does not take them.
func (s *Socket) spillLocked() {
	w := s.window
	if w == nil {
		return
	}
	kept := w.written
	for i := w.secured; i < len(w.items); i++ {
		it := &w.items[i]
		if it.state == unsettled || it.state == live {
			s.storeLocked(it)
		}
		if it.state == fleeting {
			w.items[kept] = *it
			kept++
		} else if i >= w.written {
			w.forget(it)
		}
	}
	w.truncate(kept)
	w.secured = w.written
	s.tidyLocked()
}

func (s *Socket) storeLocked(it *slot) {
	moved := it.item
	moved.post = s.window.takePost(it)
	s.user.shard.lane.store(s.user.id, moved, false)
	it.state = stored
}

// fitsLocked tells whether the window can take a frame of this weight.
func (s *Socket) fitsLocked(weight int) bool {
	if s.occupied {
		return false
	}
	waiting := 0
	if s.window != nil {
		waiting = s.window.bytes
	}
	if waiting+weight <= allowance {
		return true
	}
	return (waiting == 0 || waiting+weight <= maxWindow) && !s.user.shard.router.opts.Budget.Spent()
}

func (s *Socket) pushLocked(it item) {
	if s.window == nil {
		s.window = windowPool.Get().(*window)
	}
	s.window.push(it)
	s.chargeLocked()
	if !s.fetching {
		s.outbox.Poke()
	}
}

// chargeLocked brings the budget up to date, in steps, so that small mail never touches it.
func (s *Socket) chargeLocked() {
	w := s.window
	if due := w.held / allowance * allowance; due != w.charged {
		s.user.shard.router.opts.Budget.Charge(due - w.charged)
		w.charged = due
	}
}

// tidyLocked follows every cut in the window, and gives an empty one back.
func (s *Socket) tidyLocked() {
	s.chargeLocked()
	if w := s.window; len(w.items) == 0 {
		*w = window{items: w.items}
		windowPool.Put(w)
		s.window, s.silent = nil, false
	}
}

// Standing is what the router last learned of the socket's user.
func (s *Socket) Standing() store.Standing {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	return s.user.standing
}

// Newest tells whether the socket is the one that gets its user's mail.
func (s *Socket) Newest() bool {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	return s.servesLocked()
}

// Occupy sends the socket's mail to the store while its outbox writes one long frame, and so
// cannot call Fill. It refuses while there is unconfirmed mail, and pokes the outbox when there is
// none.
func (s *Socket) Occupy() bool {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	s.occupied = true
	return s.window == nil && !s.fetching
}

// Vacate ends Occupy, whether or not that was refused.
func (s *Socket) Vacate() {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	s.occupied = false
	s.catchUpLocked()
}

// Remove deletes one of the socket's user's letters, and returns once that is durable or has failed.
// A removal that fails is retried.
func (s *Socket) Remove(seq store.Seq) {
	shard := s.user.shard
	shard.mu.Lock()
	if i, found := slices.BinarySearch(s.offered, seq); found {
		s.offered = slices.Delete(s.offered, i, i+1)
	}
	shard.lane.remove(s.user.id, []store.Seq{seq})
	shard.mu.Unlock()
	_ = shard.lane.flush(context.Background())
}
