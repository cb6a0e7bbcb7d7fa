//go:build linux

package load

import (
	"fmt"
	"slices"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/wire"
)

// maxInFlight bounds the envelope bytes that are sent and not delivered, for TrySend.
const maxInFlight = 128 << 20

// Route is a sender's way to its recipients, with the start of its frames prebuilt.
type Route struct {
	from *User
	flow *Flow
	head []byte
}

// Route prepares messages from one user to others. A user has at most one route to each other.
func (e *Engine) Route(from *User, to ...*User) *Route {
	numbers := make([]uint32, len(to))
	for i, u := range to {
		numbers[i] = u.number
	}
	prefix := e.dialect.address(from, to, len(e.envelope))
	return &Route{from, e.Open(from.number, numbers), wire.AppendHead(nil, e.dialect.opcode(), prefix, len(e.tail))}
}

// Send writes count messages, each in a frame of its own, with one system call.
func (r *Route) Send(count int) {
	e := r.from.engine
	stamp := wire.Stamp{Sender: r.from.number, Sent: e.clock()}
	stampAt := len(e.pattern.Before)
	e.batch = e.batch[:0]
	for range count {
		e.batch = append(append(e.batch, r.head...), e.tail...)
		field := e.batch[len(e.batch)-len(e.tail)+stampAt:][:wire.StampSize]
		stamp.Number = e.Send(r.flow)
		stamp.Put(field)
		ws.Cipher(field, wire.Key, stampAt)
	}
	r.from.socket.write(e.batch)
}

// TrySend is Send, but skips its turn while the server is far behind. That bounds memory on both
// sides, and shows as a missed rate.
func (r *Route) TrySend(count int) {
	if e := r.from.engine; len(r.from.socket.unsent) == 0 && e.Missing() < maxInFlight/len(e.envelope) {
		r.Send(count)
	}
}

func maskedTail(spelled []byte, suffix string) []byte {
	tail := slices.Concat(spelled, []byte(suffix))
	ws.Cipher(tail, wire.Key, 0)
	return tail
}

// deliver books a message that holds an envelope.
func (u *User) deliver(message []byte) error {
	e := u.engine
	stamp, intact := e.pattern.Find(message)
	if !intact {
		return fmt.Errorf("a damaged envelope: %.400q", message)
	}
	e.Latencies = append(e.Latencies, e.now-stamp.Sent)
	return e.Deliver(stamp.Sender, u.number, stamp.Number)
}
