package router

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
)

// model follows one recipient's mail through any mix of sockets, pongs and delays.
type model struct {
	*rig
	id        proto.ID
	from      *Sender
	sent      []string
	confirmed map[string]bool
	phones    []*phone
}

func (m *model) pick(t *rapid.T) *phone {
	if len(m.phones) == 0 {
		t.Skip("no socket")
	}
	return m.phones[rapid.IntRange(0, len(m.phones)-1).Draw(t, "phone")]
}

// check holds what a phone has heard against the rules of order, repeats and the window.
func (m *model) check(p *phone) {
	next := 0
	for _, envelope := range p.heard {
		for ; next < len(m.sent) && m.sent[next] != envelope; next++ {
			if !m.confirmed[m.sent[next]] {
				m.t.Fatalf("%.8q overtook %.8q", envelope, m.sent[next])
			}
		}
		if next++; next > len(m.sent) {
			m.t.Fatalf("%.8q came twice, or late, on one socket", envelope)
		}
	}
	p.user.shard.mu.Lock()
	defer p.user.shard.mu.Unlock()
	if w := p.window; w != nil && w.written > 1 {
		unconfirmed := 0
		for _, it := range w.items[:w.written] {
			unconfirmed += int(it.weight)
		}
		if unconfirmed > maxWindow {
			m.t.Fatalf("%d bytes are unconfirmed", unconfirmed)
		}
	}
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"send": func(t *rapid.T) {
			size := rapid.SampledFrom([]int{0, 0, 300, 70 << 10, 300 << 10}).Draw(t, "size")
			envelope := fmt.Sprintf("%d:%s", len(m.sent), strings.Repeat("x", size))
			m.tell(m.from, m.id, envelope)
			m.sent = append(m.sent, envelope)
		},
		"join": func(*rapid.T) { m.phones = append(m.phones, m.connect(m.id)) },
		"leave": func(t *rapid.T) {
			p := m.pick(t)
			p.Leave()
			m.phones = slices.DeleteFunc(m.phones, func(other *phone) bool { return other == p })
		},
		"read": func(t *rapid.T) {
			p := m.pick(t)
			p.read()
			m.check(p)
		},
		"pong": func(t *rapid.T) {
			if p := m.pick(t); p.pong() {
				for _, envelope := range p.heard[:p.covered] {
					m.confirmed[envelope] = true
				}
			}
		},
		"wait": func(t *rapid.T) {
			m.clock.Advance(rapid.SampledFrom([]time.Duration{time.Millisecond, pingEvery, 5 * time.Second}).Draw(t, "time"))
		},
		"commit": func(*rapid.T) { m.quiesce() },
	}
}

func TestMailIsNeverLostRepeatedOrReordered(t *testing.T) {
	clock := newClock()
	db := openDB(t, clock)
	rapid.Check(t, func(t *rapid.T) {
		m := &model{rig: newRig(t, db, clock, 64<<20), id: newID(), from: newSender(), confirmed: map[string]bool{}}
		defer m.close()
		t.Repeat(m.actions())

		// The newest socket that is left must get the rest by itself.
		m.phones = slices.DeleteFunc(m.phones, func(p *phone) bool { return p.hasLeft() })
		if len(m.phones) == 0 {
			m.phones = append(m.phones, m.connect(m.id))
		}
		last := m.phones[len(m.phones)-1]
		last.drain()
		m.check(last)
		for _, envelope := range m.sent {
			if !m.confirmed[envelope] && !slices.Contains(last.heard, envelope) {
				t.Fatalf("%.8q was lost", envelope)
			}
		}
		for _, p := range m.phones {
			p.Leave()
		}
		if left, refusals := m.waiting(m.id), m.from.Refusals(); left > 0 || refusals != nil || !m.from.Settled() {
			t.Fatalf("%d letters are left, with refusals %v; settled: %v", left, refusals, m.from.Settled())
		}
		if used, held := m.budget.Used(), m.lanes[0].bytes.Load(); used != 0 || held != 0 {
			t.Fatalf("the budget holds %d bytes, and the lane %d", used, held)
		}
	})
}
