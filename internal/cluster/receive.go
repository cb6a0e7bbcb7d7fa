package cluster

import (
	"context"
	"time"

	"wiltkey-relay/internal/router"
)

// missLasts is how long after a missed nudge each new link is asked to sweep. One that comes back
// always is.
const missLasts = time.Minute

// longestProbe bounds the wait for a socket that shows life and does not answer.
const longestProbe = 15 * time.Second

func (n *Node) keepSubscribed() {
	for {
		_ = n.Redis.Subscribe(n.ctx, nodeName(n.id), func() { n.subscribed.Store(true) }, n.receive) // Redis logs its outages
		if n.ctx.Err() != nil {
			return
		}
		if n.subscribed.Swap(false) {
			n.redisFailed()
		}
		select {
		case <-n.ctx.Done():
			return
		case <-n.Clock.After(100 * time.Millisecond):
		}
	}
}

func (n *Node) receive(message string) {
	h, records, err := parseHeader([]byte(message))
	if err != nil {
		return
	}
	n.events.Lock()
	defer n.events.Unlock()
	now := n.Clock.Now()
	l, admitted, leaving := n.admit(h, now)
	var r record
	for admitted && len(records) > 0 {
		if records, err = r.parse(records); err != nil {
			n.end(l, false, now)
			return
		}
		// A node that is leaving takes no mail. Its goodbye has the sender store it.
		if r.kind != mail || !leaving {
			n.act(l, h.session, &r, now)
		}
	}
}

func (n *Node) admit(h header, now time.Time) (l *link, admitted, leaving bool) {
	var lost losses
	defer lost.report(n)
	n.mu.Lock()
	defer n.mu.Unlock()
	l = n.linkLocked(h.from, now)
	steady := l.up && l.session == h.session
	if admitted = l.admit(h, now, &lost); admitted && steady {
		return l, true, n.leaving
	}
	if admitted && (l.wasUp || now.Sub(n.missedAt) < missLasts) {
		l.put(&record{kind: sweep})
	}
	n.unsent.Poke()
	return l, admitted, n.leaving
}

func (n *Node) linkLocked(peer router.Node, now time.Time) *link {
	l := n.links[peer]
	if l == nil {
		l = newLink(peer, now)
		n.links[peer] = l
		n.unsent.Poke()
	}
	return l
}

// end breaks a link, for good if the peer has said goodbye. It needs Node.events.
func (n *Node) end(l *link, gone bool, now time.Time) {
	var lost losses
	n.mu.Lock()
	l.gone = gone
	l.restart(l.session+1, now, &lost)
	n.mu.Unlock()
	lost.report(n)
}

func (n *Node) act(l *link, session uint32, r *record, now time.Time) {
	here := true
	switch r.kind {
	case mail:
		n.accepted.Add(1)
		here = n.router.Accept(&r.letter, &home{n, l, session, r.ticket}, now)
	case typing:
		here = n.router.AcceptTyping(r.letter.Sender, r.user, r.letter.ContentType)
	case taken, done, refused:
		n.conclude(l, r)
	case moved:
		n.router.Moved(r.user)
	case nudge:
		n.router.Nudged(r.user)
	case refresh:
		n.router.Refreshed(r.user)
	case ask:
		n.router.Asked(r.user, n.answerer(l, session, r.ticket))
	case probe:
		user, done := r.user, n.answerer(l, session, r.ticket)
		n.running.Go(func() {
			ctx, cancel := context.WithTimeout(n.ctx, longestProbe)
			defer cancel()
			n.router.Probed(ctx, user, done)
		})
	case answer:
		n.mu.Lock()
		answered := l.questions[r.ticket]
		delete(l.questions, r.ticket)
		n.mu.Unlock()
		if answered != nil {
			answered()
		}
	case sweep:
		n.router.Doubt()
		n.sweepDue.Poke()
	case goodbye:
		n.end(l, true, now)
	}
	if !here {
		n.reply(l, session, &record{kind: moved, user: r.user})
	}
}

func (n *Node) answerer(l *link, session uint32, ticket uint64) func() {
	return func() { n.reply(l, session, &record{kind: answer, ticket: ticket}) }
}

func (n *Node) conclude(l *link, r *record) {
	n.mu.Lock()
	c := l.consignments[r.ticket]
	if r.kind != taken {
		delete(l.consignments, r.ticket)
	}
	n.mu.Unlock()
	switch {
	case c == nil:
	case r.kind == taken:
		c.Taken()
	case r.kind == done:
		c.Done(nil)
	default:
		c.Done(router.Refusal(r.code))
	}
}

// home reports on one message to the node that forwarded it.
type home struct {
	node    *Node
	link    *link
	session uint32
	ticket  uint64
}

func (h *home) Taken() { h.node.reply(h.link, h.session, &record{kind: taken, ticket: h.ticket}) }

func (h *home) Done(refusal error) {
	r := record{kind: done, ticket: h.ticket}
	if refusal != nil {
		r.kind, r.code = refused, router.RefusalCode(refusal)
	}
	h.node.reply(h.link, h.session, &r)
}
