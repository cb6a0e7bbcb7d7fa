package router

import (
	"context"
	"slices"
	"time"

	"wiltkey-relay/proto"
)

// lookupsAtOnce bounds one call of Locate.
const lookupsAtOnce = 512

// lookup has a lane find out where a user is, behind the commit of all that it has for them.
type lookup struct {
	user   proto.ID
	reason lookupReason
	// placed is the entry whose fetches wait for the lookup, if any.
	placed *user
	// done runs once what the lookup has made this node store is committed.
	done func()
}

type lookupReason uint8

const (
	routing lookupReason = iota // mail is waiting in a route
	changed                     // a socket has joined or left here
	asked                       // one has on another node
	swept
)

// announceLocked tells the cluster that a user's sockets have changed. Until it is known which node
// serves them now, and the others have stored what they hold, no page is fetched.
func (u *user) announceLocked() {
	if u.shard.router.opts.Remote != nil {
		u.placing++
		u.shard.lane.locate(lookup{user: u.id, reason: changed, placed: u})
		u.shard.doubtLocked(&u.id)
	}
}

// Asked tells that a user's sockets have changed on another node. done is called once this node has
// given them up, if it must, and has stored their mail.
func (r *Router) Asked(id proto.ID, done func()) {
	r.shardOf(&id).lane.locate(lookup{user: id, reason: asked, done: done})
}

func (l *lane) lookUp(ctx context.Context, lookups []lookup, now time.Time) {
	r := l.router
	for group := range slices.Chunk(lookups, lookupsAtOnce) {
		inquiries := make([]Inquiry, len(group))
		for i, q := range group {
			inquiries[i] = Inquiry{User: q.user, Announce: q.reason == changed || q.reason == swept}
			if inquiries[i].Announce {
				inquiries[i].Logins = r.shardOf(&q.user).logins(q.user)
			}
		}
		found, err := r.opts.Remote.Locate(ctx, inquiries)
		if err != nil {
			found = make([][]Presence, len(group))
		}
		for i := range group {
			if q := &inquiries[i]; err != nil && q.Announce && len(q.Logins) == 0 {
				l.keepUnwithdrawn(q.User)
			}
			r.shardOf(&group[i].user).located(&group[i], found[i], err == nil, now)
		}
	}
}

// elsewhere returns each user's presence on other nodes. In doubt they have none.
func (r *Router) elsewhere(ctx context.Context, ids []proto.ID) [][]Presence {
	all := make([][]Presence, len(ids))
	for at := 0; at < len(ids) && r.opts.Remote != nil; at += lookupsAtOnce {
		inquiries := make([]Inquiry, min(lookupsAtOnce, len(ids)-at))
		for i := range inquiries {
			inquiries[i].User = ids[at+i]
		}
		found, _ := r.opts.Remote.Locate(ctx, inquiries)
		copy(all[at:], found)
	}
	return all
}

func (s *shard) logins(id proto.ID) (logins []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.users[id]; u != nil {
		for each := u.newest; each != nil; each = each.older {
			logins = append(logins, each.login)
		}
	}
	return logins
}

// newestOf returns the node with the latest login, or 0.
func newestOf(others []Presence) (node Node, login int64) {
	for _, p := range others {
		if p.Logins[0] > login {
			node, login = p.Node, p.Logins[0]
		}
	}
	return node, login
}

func (s *shard) located(q *lookup, others []Presence, known bool, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node, login := newestOf(others)
	if q.reason == routing {
		s.routes[q.user].locatedLocked(node, now)
		return
	}

	u := s.users[q.user]
	served := u != nil && !u.away
	if u != nil && known {
		u.evictSurplusLocked(others)
	}
	switch u = s.users[q.user]; {
	case u == nil:
	case login > u.newest.login:
		u.giveUpLocked()
	case known && u.away:
		u.away, u.newest.offered = false, nil
		s.doubtLocked(&u.id)
		u.awaitOthersLocked(others)
		u.fallBehindLocked()
	case q.reason == changed:
		u.awaitOthersLocked(others)
	case !u.away:
		if q.reason == swept { // the others may have missed the login
			u.awaitOthersLocked(others)
		}
		u.fallBehindLocked()
	}

	if serves := u != nil && !u.away; !serves && node != 0 && (served || q.reason == changed) {
		// The node that serves the user now may not know it, or know of the mail stored here.
		s.lane.later(func(context.Context) { s.router.opts.Remote.Ask(Address{node, q.user}, nil) })
	}
	if u != nil && u.away && q.reason == swept {
		s.lane.later(func(ctx context.Context) { _ = s.router.reloadStanding(ctx, q.user) })
	}
	if q.placed != nil {
		q.placed.placedLocked()
	}
	if q.done != nil {
		s.lane.later(func(context.Context) { q.done() })
	}
}

func (u *user) giveUpLocked() {
	if !u.away {
		u.newest.standDownLocked()
		u.away = true
		u.shard.doubtLocked(&u.id)
	}
}

func (u *user) awaitOthersLocked(others []Presence) {
	for _, other := range others {
		u.placing++
		u.shard.router.opts.Remote.Ask(Address{other.Node, u.id}, func() {
			u.shard.mu.Lock()
			defer u.shard.mu.Unlock()
			u.placedLocked()
		})
	}
}

// placedLocked ends one reason to wait, and with the last releases the fetches that waited.
func (u *user) placedLocked() {
	if u.placing--; u.placing > 0 {
		return
	}
	for _, f := range u.deferred {
		if f.socket.servesLocked() {
			u.shard.lane.fetch(f)
		} else {
			f.socket.fetching = false
			f.socket.catchUpLocked()
		}
	}
	u.deferred = nil
}

// evictSurplusLocked closes the sockets here that are not among the user's newest in the cluster.
func (u *user) evictSurplusLocked(others []Presence) {
	newer := 0
	for each := u.newest; each != nil; newer++ {
		elsewhere := 0
		for _, p := range others {
			for _, login := range p.Logins {
				if login > each.login {
					elsewhere++
				}
			}
		}
		next := each.older
		if newer+elsewhere >= maxSockets {
			each.evictLocked()
		}
		each = next
	}
}

// spreadNews tells the nodes that serve them of the users for whom letters were just stored, and
// returns those users.
func (l *lane) spreadNews(ctx context.Context, stored []outgoing) (elsewhere map[proto.ID]bool) {
	r := l.router
	var ids []proto.ID
	elsewhere = map[proto.ID]bool{}
	for i := range stored {
		id := stored[i].recipient
		if _, seen := elsewhere[id]; !seen {
			if elsewhere[id] = false; !r.serves(id) {
				ids = append(ids, id)
			}
		}
	}
	var addresses []Address
	for i, others := range r.elsewhere(ctx, ids) {
		if node, _ := newestOf(others); node != 0 {
			id := ids[i]
			addresses, elsewhere[id] = append(addresses, Address{node, id}), true
			r.shardOf(&id).endAbsence(id)
		}
	}
	if len(addresses) > 0 {
		r.opts.Remote.Nudge(ctx, addresses)
	}
	return elsewhere
}

func (r *Router) serves(id proto.ID) bool {
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.servedLocked(&id) != nil
}

func (s *shard) endAbsence(id proto.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.routes[id]; t != nil && t.state == local {
		s.doubtLocked(&id)
	}
}
