package cluster

import (
	"maps"
	"slices"
	"time"

	"wiltkey-relay/internal/router"
)

// link is the state shared with one other node. It is guarded by Node.mu.
//
// Both ends number their batches within a session. An end that finds a gap, or hears nothing, moves
// to the next session, and the other follows when it sees the higher number.
type link struct {
	peer           router.Node
	session        uint32
	sent, received uint32
	up             bool // a batch of this session has arrived
	wasUp          bool
	gone           bool // the peer has said goodbye
	heardAt        time.Time
	brokeAt        time.Time

	// batch is room for a header and the unsent records, or empty if there is nothing to send.
	batch        []byte
	lastTicket   uint64
	consignments map[uint64]*router.Consignment
	questions    map[uint64]func()
}

// losses is what the router must hear of once Node.mu is released.
type losses struct {
	consignments []*router.Consignment
	questions    []func()
	broken       int
}

func newLink(peer router.Node, now time.Time) *link {
	l := &link{peer: peer, heardAt: now, consignments: map[uint64]*router.Consignment{}, questions: map[uint64]func(){}}
	l.beat()
	return l
}

// beat has a batch sent, even an empty one.
func (l *link) beat() {
	if len(l.batch) == 0 {
		l.batch = append(l.batch, make([]byte, headerSize)...)
	}
}

func (l *link) put(r *record) {
	l.beat()
	l.batch = r.appendTo(l.batch)
}

// seal returns the batch to send, if there is one.
func (l *link) seal(self router.Node) []byte {
	batch := l.batch
	if len(batch) > 0 {
		header{from: self, session: l.session, count: l.sent}.put(batch)
		l.sent++
		l.batch = nil
	}
	return batch
}

// admit tells whether a batch is the next of the session, after following the peer to a later one.
func (l *link) admit(h header, now time.Time, lost *losses) bool {
	if h.session < l.session || l.gone {
		return false
	}
	if h.session > l.session {
		l.restart(h.session, now, lost)
	}
	if h.count != l.received {
		l.restart(l.session+1, now, lost)
		l.beat()
		return false
	}
	if !l.up {
		l.beat()
	}
	l.received++
	l.up, l.heardAt = true, now
	return true
}

func (l *link) restart(session uint32, now time.Time, lost *losses) {
	if l.up {
		l.wasUp, l.brokeAt = true, now
		if !l.gone {
			lost.broken++
		}
	}
	l.session, l.sent, l.received, l.up, l.batch, l.heardAt = session, 0, 0, false, nil, now
	l.abandonConsignments(lost)
	lost.questions = slices.AppendSeq(lost.questions, maps.Values(l.questions))
	clear(l.questions)
}

func (l *link) abandonConsignments(lost *losses) {
	for _, ticket := range slices.Sorted(maps.Keys(l.consignments)) {
		lost.consignments = append(lost.consignments, l.consignments[ticket])
	}
	clear(l.consignments)
}

// counts tells whether the peer's users are taken to be with it.
func (l *link) counts(now time.Time) bool { return l.up || now.Sub(l.brokeAt) < grace }

// report needs Node.events.
func (lost *losses) report(n *Node) {
	for _, c := range lost.consignments {
		c.Failed()
	}
	if questions := lost.questions; len(questions) > 0 {
		n.Clock.AfterFunc(grace, func() {
			for _, answered := range questions {
				answered()
			}
		})
	}
	if lost.broken > 0 {
		n.breaks.Add(int64(lost.broken))
		n.Log.Warn("lost the link to another node: mail for its users goes through the store")
		n.sweepDue.Poke()
	}
}

// breakLinks breaks the links for which broken, called under Node.mu, is true.
func (n *Node) breakLinks(broken func(*link) bool) {
	n.events.Lock()
	defer n.events.Unlock()
	var lost losses
	now := n.Clock.Now()
	n.mu.Lock()
	for _, l := range n.links {
		if broken(l) {
			l.restart(l.session+1, now, &lost)
		}
	}
	n.mu.Unlock()
	lost.report(n)
}

// redisFailed assumes that something was lost.
func (n *Node) redisFailed() {
	n.mu.Lock()
	n.missedAt = n.Clock.Now()
	n.mu.Unlock()
	n.breakLinks(func(l *link) bool { return l.up })
	n.sweepDue.Poke()
}
