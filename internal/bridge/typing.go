package bridge

import (
	"bytes"
	"net"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Typing implements router.Courier. A status that finds no room is dropped.
func (b *Bridge) Typing(from, to proto.ID, status []byte) {
	offer(b.typing, wire.Status{From: from, To: to, Text: bytes.Clone(status)})
}

func (b *Bridge) homesOf(statuses []wire.Status) ([]store.Home, error) {
	tags := make([]store.Tag, len(statuses))
	for i := range statuses {
		tags[i] = tagOf(statuses[i].To)
	}
	return b.opts.DB.Homes(b.ctx, tags)
}

func (b *Bridge) keepTyping() {
	for statuses := range drain(b.ctx, b.typing) {
		b.passStatuses(statuses, true)
	}
}

// passStatuses sends this node's own statuses over any link that it has. Without one it tells the
// others, of which only the one that sends mail to the peer acts, so that each status goes once.
func (b *Bridge) passStatuses(statuses []wire.Status, own bool) {
	homes, _ := b.homesOf(statuses) // none, if they cannot be read
	var others wire.Typing
	for i := range homes {
		if p := b.peerAt(&homes[i]); p != nil && (own && p.newest() != nil || p.forwarder.Load() != nil) {
			offer(p.statuses, statuses[i])
		} else if p != nil && own {
			others.Statuses = append(others.Statuses, statuses[i])
		}
	}
	if others.Statuses != nil {
		b.tell(wire.Notes{Typing: others})
	}
}

// keepSendingStatuses waits for each answer, so that statuses keep their order.
func (p *peer) keepSendingStatuses() {
	for statuses := range drain(p.ctx, p.statuses) {
		if l := p.newest(); l != nil {
			_ = l.ask(l.ctx, wire.ForTyping, func(stream net.Conn) error {
				return exchange(stream, &wire.Typing{Statuses: statuses}, &wire.Signal{})
			})
		}
	}
}

// takeStatuses drops those for users who have moved on, so that none can circle.
func (p *peer) takeStatuses(l *link, stream net.Conn) error {
	var typing wire.Typing
	if err := wire.Read(stream, &typing); err != nil {
		return err
	}
	senders := make([]proto.ID, len(typing.Statuses))
	for i := range senders {
		senders[i] = typing.Statuses[i].From
	}
	standings, err := p.opts.DB.Standings(l.ctx, senders)
	if err != nil {
		return err
	}
	homes, err := p.homesOf(typing.Statuses)
	if err != nil {
		return err
	}
	for i, s := range typing.Statuses {
		if isLabel(s.Text) && standings[i].Access != store.Barred && (homes[i].At(store.Here) || p.router.Online(s.To)) {
			p.router.Typing(s.From, s.To, s.Text)
		}
	}
	return wire.Write(stream, &wire.Signal{})
}
