package storetest

import (
	"slices"
	"testing"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Files tests store.Bodies and store.Claims.
func Files(t *testing.T, open Open[Durable]) {
	suite[Durable]{
		"a body outlives its last claim only": bodyLivesWhileClaimed,
		"a reservation lapses":                reservationLapses,
		"files count against their allowance": filesCountAgainstAllowance,
		"inline letters are tried in turn":    inlineLettersTakeTurns,
	}.run(t, open, unlimited)
}

func (r *rig[S]) reservation(payer proto.ID, size int64) store.Reservation {
	return store.Reservation{Body: uuid.New(), Payer: payer, Size: size, Allowance: 500 * megabyte, Until: r.now() + 600}
}

func reserve(r *durableRig, size int64) store.Reservation {
	r.Helper()
	file := r.reservation(alice, size)
	r.must(r.store.Reserve(r.ctx, file))
	return file
}

func (r *rig[S]) claim(kind store.Kind, file store.Reservation, to proto.ID) store.Letter {
	l := r.sized(file.Payer, to, file.Size)
	l.Kind, l.Body, l.MessageID = kind, file.Body, uuid.New()
	return l
}

func unclaimed(r *durableRig, want ...store.BodyID) {
	r.Helper()
	got, err := r.store.Unclaimed(r.ctx, 10)
	if r.must(err); !slices.Equal(got, want) {
		r.Fatalf("unclaimed are %v, want %v", got, want)
	}
}

func known(r *durableRig, body store.BodyID, want bool) {
	r.Helper()
	got, err := r.store.Known(r.ctx, body)
	r.must(err)
	equal(r, "Known", got, want)
}

func bodyLivesWhileClaimed(r *durableRig) {
	file := reserve(r, megabyte)
	before, forBob, after := r.letter(alice, bob), r.claim(store.Offer, file, bob), r.letter(alice, bob)
	r.put(before, forBob, after)
	r.must(r.store.Release(r.ctx, file.Body))
	forCarol := r.claim(store.Offer, file, carol)
	r.put(forCarol, forBob)
	r.holds(bob, before, forBob, after)
	r.notifiable(carol, true)

	got, err := r.store.Claim(r.ctx, bob, forBob.MessageID)
	r.must(err)
	r.same([]store.Letter{got}, forBob)
	_, err = r.store.Claim(r.ctx, carol, forBob.MessageID)
	r.is(err, store.ErrNotFound)

	r.remove(before, forBob, after)
	unclaimed(r)
	r.pass(hour)
	_, err = r.store.Claim(r.ctx, carol, forCarol.MessageID)
	r.is(err, store.ErrNotFound)
	r.must(r.store.Sweep(r.ctx))
	unclaimed(r, file.Body)
	r.refused(r.claim(store.Offer, file, bob), store.ErrNotFound)

	known(r, file.Body, true)
	equal(r, "Used", r.store.Used(), file.Size)
	r.must(r.store.Forget(r.ctx, file.Body))
	r.must(r.store.Forget(r.ctx, file.Body))
	known(r, file.Body, false)
	unclaimed(r)
	equal(r, "Used", r.store.Used(), 0)
	r.refused(r.claim(store.Offer, file, bob), store.ErrNotFound)
}

func reservationLapses(r *durableRig) {
	file := reserve(r, megabyte)
	r.pass(599)
	unclaimed(r)
	r.pass(1)
	late := r.claim(store.Inline, file, bob)
	late.Forced = true
	r.refused(late, store.ErrNotFound)
	unclaimed(r, file.Body)
}

func filesCountAgainstAllowance(r *durableRig) {
	file := reserve(r, 300*megabyte)
	r.must(r.store.Reserve(r.ctx, file))
	reserve(r, 200*megabyte)
	r.is(r.store.Reserve(r.ctx, r.reservation(alice, 1)), store.ErrFilesFull)
	r.must(r.store.Reserve(r.ctx, r.reservation(carol, 1)))

	claim := r.claim(store.Offer, file, bob)
	r.put(append(r.letters(999, alice, bob), claim)...)
	r.refused(r.claim(store.Offer, file, bob), store.ErrShareFull)
	r.remove(claim)
	r.must(r.store.Release(r.ctx, file.Body))
	r.must(r.store.Forget(r.ctx, file.Body))
	reserve(r, 300*megabyte)
}

func inlineLettersTakeTurns(r *durableRig) {
	next := func(wantRetry int64, want ...store.Letter) {
		r.Helper()
		got, retryAt, err := r.store.NextInline(r.ctx, bob)
		if len(want) == 0 {
			r.is(err, store.ErrNotFound)
		} else {
			r.must(err)
			r.same([]store.Letter{got}, want...)
		}
		equal(r, "retryAt", retryAt, wantRetry)
	}
	next(0)
	file := reserve(r, megabyte)
	first, second, offer := r.claim(store.Inline, file, bob), r.claim(store.Inline, file, bob), r.claim(store.Offer, file, bob)
	first.Expires, second.Expires = r.now()+9*hour, r.now()+9*hour
	r.put(second, first, offer)
	equal(r, "HasInline", r.holds(bob, offer).HasInline, true)

	next(0, first)
	next(0, first)
	r.pass(10)
	next(0, second)
	next(0, second)
	next(r.now() + hour - 10)
	r.pass(hour - 10)
	next(0, first)
	r.remove(first)
	next(r.now() + 10)
	r.pass(8 * hour)
	next(0)
	equal(r, "HasInline", r.holds(bob).HasInline, false)
}
