package storetest

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded" // for the tests that run this
	"wiltkey-relay/store"
)

// model is the contract at its plainest: a list of letters, which it counts anew for every question.
type model[S store.Mail] struct {
	*rig[S]
	rich    bool // with nukes, broadcasts and expiry
	users   []proto.ID
	unsent  []store.Letter // made, and held back so as to arrive late
	waiting []store.Letter
}

// agreesWithModel runs all its cases on one store, each with users of its own.
func agreesWithModel[S store.Mail](t *testing.T, r *rig[S], rich bool) {
	cases := 0
	rapid.Check(t, func(t *rapid.T) {
		cases++
		r.failer = t
		m := &model[S]{rig: r, rich: rich, users: []proto.ID{ID(3 * cases), ID(3*cases + 1), ID(3*cases + 2)}}
		defer func() { _, _ = r.store.Commit(r.ctx, nil, removalsOf(m.waiting...)) }()
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			m.commit(t)
			if rich && rapid.Bool().Draw(t, "time passes") {
				m.expire(t)
			}
			m.compare(t)
		}
	})
}

func (m *model[S]) user(t *rapid.T) proto.ID { return m.users[rapid.IntRange(0, 2).Draw(t, "user")] }

func (m *model[S]) write(t *rapid.T) {
	l := padded(m.letter(m.user(t), m.user(t)), rapid.SampledFrom([]int{0, 0, 0, 300, 12 << 10}).Draw(t, "padding"))
	l.Payer, l.Forced = m.user(t), rapid.IntRange(0, 9).Draw(t, "forced") == 9
	l.Size += rapid.SampledFrom([]int64{0, 0, 25 * megabyte}).Draw(t, "size")
	l.ContentType = []byte(rapid.SampledFrom([]string{"receipt", "text", ""}).Draw(t, "content type"))
	if m.rich {
		l.Expires = m.now() + rapid.Int64Range(1, 5).Draw(t, "hold")
		switch rapid.IntRange(0, 5).Draw(t, "kind") {
		case 4:
			l.Kind = store.Nuke
		case 5:
			l.Body = uuid.New()
			for _, l.Recipient = range m.users[1:] {
				m.unsent = append(m.unsent, l)
			}
			l.Recipient = m.users[0]
		}
	}
	m.unsent = append(m.unsent, l)
}

// some draws a part of letters, in any order.
func some(t *rapid.T, letters []store.Letter, most int) (drawn []store.Letter) {
	for range rapid.IntRange(0, min(most, len(letters))).Draw(t, "how many") {
		drawn = append(drawn, letters[rapid.IntRange(0, len(letters)-1).Draw(t, "which")])
	}
	return drawn
}

func sameName(a store.Letter) func(store.Letter) bool {
	return func(b store.Letter) bool { return a.Recipient == b.Recipient && a.Seq == b.Seq }
}

func (m *model[S]) commit(t *rapid.T) {
	for range rapid.IntRange(0, 20).Draw(t, "new letters") {
		m.write(t)
	}
	late := some(t, m.unsent, 4)
	letters := slices.DeleteFunc(m.unsent, func(l store.Letter) bool {
		return l.Expires <= m.now() || slices.ContainsFunc(late, sameName(l))
	})
	m.unsent = late
	letters = append(letters, some(t, m.waiting, 2)...)
	doomed := some(t, slices.Concat(m.waiting, letters, late), 10)

	refusals := m.offer(letters, removalsOf(doomed...)...)
	var replaced []store.Letter
	for i, l := range letters {
		m.is(refusals[i], m.accept(l, &replaced))
	}
	for _, l := range append(doomed, replaced...) {
		m.waiting = slices.DeleteFunc(m.waiting, sameName(l))
	}
}

func (m *model[S]) accept(l store.Letter, replaced *[]store.Letter) error {
	var w store.Waiting
	var nukes []store.Letter
	paid := l.Size
	for _, other := range m.waiting {
		inQueue, inShare := other.Recipient == l.Recipient, other.Recipient == l.Recipient && other.Sender == l.Sender
		rival := inShare && l.Kind == store.Nuke && other.Kind == store.Nuke
		if inQueue && other.Seq == l.Seq || rival && other.Seq > l.Seq {
			return nil
		}
		if rival {
			nukes = append(nukes, other)
		}
		if inQueue {
			w.Queue = w.Queue.Plus(store.Usage{Messages: 1, Bytes: other.Size})
		}
		if inShare {
			w.Share = w.Share.Plus(store.Usage{Messages: 1, Bytes: other.Size})
		}
		if l.Body != uuid.Nil && l.Body == other.Body {
			paid = 0
		}
	}
	w.Sender = m.paidBy(l.Payer)
	if err := w.Admit(l.Size, paid, unlimited); err != nil && !l.Forced && l.Kind != store.Nuke {
		return err
	}
	m.waiting, *replaced = append(m.waiting, l), append(*replaced, nukes...)
	return nil
}

func (m *model[S]) paidBy(payer proto.ID) (usage store.Usage) {
	counted := map[store.BodyID]bool{}
	for _, l := range m.waiting {
		if l.Payer == payer {
			usage.Messages++
			if !counted[l.Body] {
				usage.Bytes += l.Size
			}
			counted[l.Body] = l.Body != uuid.Nil
		}
	}
	return usage
}

// expire lets time pass, and looks at the queues before the sweep as well as after.
func (m *model[S]) expire(t *rapid.T) {
	m.pass(rapid.Int64Range(1, 3).Draw(t, "seconds"))
	m.waiting = slices.DeleteFunc(m.waiting, func(l store.Letter) bool { return l.Expires <= m.now() })
	m.compare(t)
	m.must(store.Mail(m.store).(interface{ Sweep(context.Context) error }).Sweep(m.ctx))
}

func (m *model[S]) compare(t *rapid.T) {
	query := store.Query{Recipient: m.user(t), MaxBytes: rapid.SampledFrom([]int{megabyte, 1, 1000, 20_000}).Draw(t, "MaxBytes")}
	queue := slices.DeleteFunc(slices.Clone(m.waiting), func(l store.Letter) bool { return l.Recipient != query.Recipient })
	slices.SortFunc(queue, func(a, b store.Letter) int { return cmp.Compare(a.Seq, b.Seq) })
	m.notifiable(query.Recipient, slices.ContainsFunc(queue, func(l store.Letter) bool { return l.Notifiable() }))
	for _, l := range some(t, queue, 2) {
		query.Skip = append(query.Skip, l.Seq)
	}
	slices.Sort(query.Skip)
	queue = slices.DeleteFunc(queue, func(l store.Letter) bool { return slices.Contains(query.Skip, l.Seq) })
	m.isFront(m.fetch(query), queue, query.MaxBytes)
}
