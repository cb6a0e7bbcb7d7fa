package history

import (
	"cmp"
	"fmt"
	"slices"
)

// checkOrder looks at each pair of sender and recipient. When a phone reads the copy of a message
// that it keeps, each earlier one must be confirmed already, or in front of it on the same socket.
func (c *checker) checkOrder() {
	type pair struct{ from, to UserID }
	streams := map[pair][]MessageID{}
	var pairs []pair
	for id := range MessageID(len(c.h.Messages)) {
		m, b := c.message(id)
		for _, to := range m.To {
			if c.fateOf(delivery{id, to}).kept == nil {
				continue
			}
			p := pair{c.h.Sockets[b.Socket].User, to}
			if streams[p] == nil {
				pairs = append(pairs, p)
			}
			streams[p] = append(streams[p], id)
		}
	}
	for _, p := range pairs {
		c.checkStream(p.to, streams[p])
	}
}

func (c *checker) checkStream(to UserID, stream []MessageID) {
	kept := func(id MessageID) *Arrival { return c.fateOf(delivery{id, to}).kept }
	// Earlier messages by the time of their confirmation, so that only the unconfirmed are looked at.
	var earlier []MessageID
	position := func(t Time) int {
		i, _ := slices.BinarySearchFunc(earlier, t+1, func(id MessageID, t Time) int { return cmp.Compare(kept(id).Confirmed, t) })
		return i
	}
	for _, id := range stream {
		c.checkOvertaking(delivery{id, to}, earlier[position(kept(id).At):])
		earlier = slices.Insert(earlier, position(kept(id).Confirmed), id)
	}
}

func (c *checker) checkOvertaking(second delivery, unconfirmed []MessageID) {
	_, secondBatch := c.message(second.message)
	arrival := c.fateOf(second).kept
	place := c.arrivalOn(c.fateOf(second), arrival.Socket)
	late := false
	for _, id := range unconfirmed {
		first := delivery{id, second.to}
		f := c.fateOf(first)
		if i := c.arrivalOn(f, arrival.Socket); i >= 0 && i < place {
			continue
		}
		_, b := c.message(id)
		switch {
		case b.Socket != secondBatch.Socket && (b.Receipted == 0 || b.Receipted > secondBatch.Sent):
			// Without a receipt in between, two sockets' messages have no order.
		case f.kept.Socket != arrival.Socket && c.crashedUnder(first, f.kept.Socket):
			// The relay lost it in a crash, and the phone found it in the dead socket's buffer.
		case c.during(max(secondBatch.Sent, c.h.Sockets[arrival.Socket].Dialled), arrival.At, TierDown):
			late = true
		default:
			c.breach(Reordered, fmt.Sprintf("message %d overtook %d", second.message, id), first, second)
			return
		}
	}
	if late {
		c.Late++
	}
}
