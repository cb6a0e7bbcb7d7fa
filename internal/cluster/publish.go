package cluster

import (
	"context"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
)

const (
	// publishEvery spaces out batches, each of which costs as much as a dozen messages in it.
	publishEvery = 2 * time.Millisecond
	// maxBatch is well below what Redis buffers for a subscriber. Past it, mail goes to the store.
	maxBatch = 2 << 20
)

func (n *Node) upLinkLocked(node router.Node) *link {
	if l := n.links[node]; l != nil && l.up {
		return l
	}
	return nil
}

func (n *Node) putLocked(l *link, r *record) {
	if len(l.batch) <= headerSize {
		n.unsent.Poke()
	}
	l.put(r)
}

// Forward implements router.Remote.
func (n *Node) Forward(node router.Node, c *router.Consignment) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.upLinkLocked(node)
	if l == nil || n.leaving || len(l.batch) >= maxBatch {
		return false
	}
	l.lastTicket++
	l.consignments[l.lastTicket] = c
	letter := c.Letter()
	n.putLocked(l, &record{kind: mail, ticket: l.lastTicket, user: letter.Recipient, letter: letter})
	n.forwarded.Add(1)
	return true
}

// Typing implements router.Remote.
func (n *Node) Typing(to router.Address, from proto.ID, status []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.upLinkLocked(to.Node); l != nil && len(l.batch) < maxBatch {
		n.putLocked(l, &record{kind: typing, user: to.User, letter: store.Letter{Sender: from, Payer: from, ContentType: status}})
	}
}

// Ask implements router.Remote.
func (n *Node) Ask(about router.Address, answered func()) { n.question(ask, about, answered) }

// Probe implements router.Remote.
func (n *Node) Probe(about router.Address, answered func()) { n.question(probe, about, answered) }

func (n *Node) question(what kind, about router.Address, answered func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.upLinkLocked(about.Node)
	if l == nil {
		n.missedAt = n.Clock.Now()
		if answered != nil {
			n.Clock.AfterFunc(grace, answered)
		}
		return
	}
	l.lastTicket++
	if answered != nil {
		l.questions[l.lastTicket] = answered
	}
	n.putLocked(l, &record{kind: what, ticket: l.lastTicket, user: about.User})
}

// Nudge implements router.Remote.
func (n *Node) Nudge(ctx context.Context, addresses []router.Address) {
	n.mu.Lock()
	for _, to := range addresses {
		if l := n.upLinkLocked(to.Node); l != nil {
			l.put(&record{kind: nudge, user: to.User})
		} else {
			n.missedAt = n.Clock.Now()
		}
	}
	n.mu.Unlock()
	n.publish(ctx, false)
}

// Refresh implements router.Remote.
func (n *Node) Refresh(ctx context.Context, user proto.ID) {
	n.tellAll(&record{kind: refresh, user: user})
	n.publish(ctx, false)
}

func (n *Node) tellAll(r *record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.links {
		if l.up {
			l.put(r)
		}
	}
}

// reply sends a record, unless the session that it belongs to is over.
func (n *Node) reply(l *link, session uint32, r *record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.session == session {
		n.putLocked(l, r)
	}
}

func (n *Node) keepPublishing() {
	beats, pause := n.Clock.NewTicker(beatEvery), n.Clock.NewTimer(publishEvery)
	defer beats.Stop()
	defer pause.Stop()
	for {
		beat := false
		select {
		case <-n.ctx.Done():
			return
		case <-n.unsent:
		case <-beats.Chan():
			beat = true
		}
		pause.Reset(publishEvery)
		n.publish(n.ctx, beat)
		<-pause.Chan()
	}
}

// publish sends every link's batch, and with beat an empty one where there is none.
func (n *Node) publish(ctx context.Context, beat bool) {
	n.publishing.Lock()
	defer n.publishing.Unlock()
	var dispatches []redis.Dispatch
	var links []*link
	n.mu.Lock()
	for _, l := range n.links {
		if beat && !l.gone {
			l.beat()
		}
		if batch := l.seal(n.id); len(batch) > 0 {
			dispatches, links = append(dispatches, redis.Dispatch{Node: nodeName(l.peer), Message: batch}), append(links, l)
		}
	}
	n.mu.Unlock()
	if len(dispatches) == 0 {
		return
	}
	heard, err := n.Redis.Publish(ctx, dispatches)
	if err != nil {
		n.redisFailed()
		return
	}
	for i, unheard := range links {
		if !heard[i] {
			n.breakLinks(func(l *link) bool { return l == unheard && l.up })
		}
	}
}
