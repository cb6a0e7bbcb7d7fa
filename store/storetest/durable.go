package storetest

import (
	"context"
	"testing"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Durable is a store that keeps everything but blobs.
type Durable interface {
	store.Tier
	store.Standings
	store.Devices
	store.Secrets
	store.Bodies
	store.Claims
	store.Vouchers
	Decide(ctx context.Context, id proto.ID, decision store.Access, holds bool) (store.Decisions, error)
	Sweep(ctx context.Context) error
	Used() int64
}

type durableRig = rig[Durable]

// Letters tests what Mail leaves out: nukes, broadcasts, the relay's total and the sweep.
func Letters(t *testing.T, open Open[Durable]) {
	suite[Durable]{
		"a nuke passes quotas and replaces another": nukePassesAndReplaces,
		"a broadcast is counted once":               broadcastIsCountedOnce,
		"what waits beside a letter is told":        besideIsTold,
		"the sweep frees quota":                     sweepFreesQuota,
		"a page passes many skipped letters":        pagePassesManySkipped,
	}.run(t, open, unlimited)
	suite[Durable]{"limits the relay": limitsRelay}.run(t, open, 10*megabyte)
	t.Run("agrees with a model", func(t *testing.T) {
		r := newRig(t, open, unlimited)
		agreesWithModel(t, r, true)
		equal(t, "Used after every letter is gone", r.store.Used(), 0)
	})
}

func (r *rig[S]) nuke(from, to proto.ID) store.Letter {
	l := r.letter(from, to)
	l.Kind, l.ContentType = store.Nuke, []byte("nuke")
	return l
}

func nukePassesAndReplaces(r *durableRig) {
	oldest, old, full := r.nuke(alice, bob), r.nuke(alice, bob), r.sized(alice, bob, 64*megabyte)
	other, newer, newest := r.nuke(carol, bob), r.nuke(alice, bob), r.nuke(alice, bob)
	r.put(full, old, other)
	r.holds(bob, old, full, other)
	r.put(newer, newest)
	r.put(oldest, old)
	r.holds(bob, full, other, newest)
	r.remove(full, other, newest)
	equal(r, "Used", r.store.Used(), 0)
}

func broadcastIsCountedOnce(r *durableRig) {
	first := padded(r.letter(alice, bob), 400<<10)
	first.Body = uuid.New()
	copies := make([]store.Letter, 700) // together past the payer's limit
	for i := range copies {
		copies[i] = first
		copies[i].Recipient = ID(i)
	}
	r.put(copies[:10]...)
	r.put(copies[10:]...)
	equal(r, "Used is about one envelope", r.store.Used()/first.Size, 1)
	r.remove(copies[1:]...)
	r.holds(ID(0), copies[0])
	r.remove(copies[0])
	equal(r, "Used", r.store.Used(), 0)

	r.put(first)
	r.holds(bob, first)
}

func sweepFreesQuota(r *durableRig) {
	lasting := r.letter(alice, bob)
	lasting.Expires += hour
	letters := append(r.letters(999, alice, bob), lasting)
	for i := range 600 {
		letters = append(letters, r.letter(alice, ID(i)))
	}
	r.put(letters...)
	r.pass(hour)
	r.must(r.store.Sweep(r.ctx))
	r.holds(bob, lasting)
	r.put(r.letters(999, alice, bob)...)
	r.refused(r.letter(alice, bob), store.ErrShareFull)
	r.pass(hour)
	r.must(r.store.Sweep(r.ctx))
	equal(r, "Used", r.store.Used(), 0)
}

func pagePassesManySkipped(r *durableRig) {
	query := store.Query{Recipient: bob, MaxBytes: megabyte}
	var nukes []store.Letter
	for i := range 600 {
		nukes = append(nukes, r.nuke(ID(i), bob))
		query.Skip = append(query.Skip, nukes[i].Seq)
	}
	last := r.letter(alice, bob)
	r.put(append(nukes, last)...)
	r.holds(bob, append(nukes, last)...)
	r.isFront(r.fetch(query), []store.Letter{last}, megabyte)
}

func limitsRelay(r *durableRig) {
	heavy := r.sized(alice, bob, 8*megabyte)
	r.put(heavy)
	r.refused(r.letter(alice, bob), store.ErrStorageFull)
	r.is(r.store.Reserve(r.ctx, r.reservation(carol, 1)), store.ErrStorageFull)
	r.put(r.sized(carol, bob, megabyte))
	r.refused(r.sized(ID(1), bob, megabyte), store.ErrStorageFull)

	escaped := padded(r.letter(ID(1), bob), megabyte)
	escaped.Size /= 6
	r.refused(escaped, store.ErrStorageFull)
	escaped.Forced = true
	r.put(escaped, r.nuke(alice, bob))

	r.remove(heavy)
	r.put(r.letter(alice, bob))
	r.is(r.store.Reserve(r.ctx, r.reservation(carol, 9*megabyte)), store.ErrStorageFull)
	r.must(r.store.Reserve(r.ctx, r.reservation(carol, 7*megabyte)))
}

func besideIsTold(r *durableRig) {
	asked := []store.Letter{r.letter(alice, bob), r.letter(alice, bob), r.letter(carol, bob), r.letter(alice, carol), r.letter(bob, alice)}
	beside := func() []store.Waiting {
		waiting, err := r.store.Beside(r.ctx, asked)
		r.must(err)
		return append(waiting, make([]store.Waiting, len(asked)-len(waiting))...)
	}
	stored := []store.Letter{r.sized(alice, bob, 10), r.sized(carol, bob, 200), r.sized(alice, ID(7), 3000)}
	one := func(bytes int64) store.Usage { return store.Usage{Messages: 1, Bytes: bytes} }
	bobs, alices := one(10).Plus(one(200)), one(10).Plus(one(3000))
	for range 2 {
		equal(r, "beside a letter in an empty store", beside()[0], store.Waiting{})
		r.put(stored...)
		got := beside()
		for i, want := range []store.Waiting{
			{Share: one(10), Queue: bobs, Sender: alices}, {Share: one(10), Queue: bobs, Sender: alices},
			{Share: one(200), Queue: bobs, Sender: one(200)}, {Sender: alices}, {},
		} {
			equal(r, "beside a letter", got[i], want)
		}
		r.remove(stored...)
	}
}
