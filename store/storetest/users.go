package storetest

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Users tests store.Standings, store.Devices, store.Secrets and store.Vouchers.
func Users(t *testing.T, open Open[Durable]) {
	suite[Durable]{
		"a block is not extended":    blockIsNotExtended,
		"a block waits for its nuke": blockWaitsForNuke,
		"tokens are swapped":         tokensAreSwapped,
		"a secret is made once":      secretIsMadeOnce,
		"a voucher is spent once":    voucherIsSpentOnce,
	}.run(t, open, unlimited)
}

func stands(r *durableRig, want store.Standing) {
	r.Helper()
	got, err := r.store.Standings(r.ctx, []proto.ID{alice, bob})
	r.must(err)
	equal(r, "standings", [2]store.Standing(got), [2]store.Standing{1: want})
	_, standing, err := r.store.Device(r.ctx, bob)
	r.must(err)
	equal(r, "standing beside the device", standing, want)
}

// winners runs try on many goroutines at once, and counts those for which it is true.
func winners(r *durableRig, try func(i int) (bool, error)) int {
	r.Helper()
	var won atomic.Int32
	var wg sync.WaitGroup
	errs := make([]error, 16)
	for i := range errs {
		wg.Go(func() {
			var ok bool
			if ok, errs[i] = try(i); ok {
				won.Add(1)
			}
		})
	}
	wg.Wait()
	r.must(errors.Join(errs...))
	return int(won.Load())
}

func blockIsNotExtended(r *durableRig) {
	bar := func(holds bool) {
		_, err := r.store.Decide(r.ctx, bob, store.Barred, holds)
		r.must(err)
	}
	until := r.now() + hour
	r.must(r.store.Block(r.ctx, until, ID(99), bob, bob))
	r.must(r.store.Block(r.ctx, until+1, bob))
	r.must(r.store.Sweep(r.ctx))
	stands(r, store.Standing{BlockedUntil: until})

	r.pass(hour)
	bar(true)
	r.must(r.store.Block(r.ctx, until+hour, bob))
	stands(r, store.Standing{BlockedUntil: until + hour, Access: store.Barred})
	r.must(r.store.Unblock(r.ctx, bob))
	stands(r, store.Standing{Access: store.Barred})

	r.must(r.store.Block(r.ctx, until+hour, bob))
	bar(false)
	stands(r, store.Standing{BlockedUntil: until + hour})
	r.pass(hour)
	r.must(r.store.Sweep(r.ctx))
	stands(r, store.Standing{})
}

func blockWaitsForNuke(r *durableRig) {
	lifts := func(want bool) {
		r.Helper()
		got, err := r.store.UnblockIfDelivered(r.ctx, bob)
		r.must(err)
		equal(r, "UnblockIfDelivered", got, want)
	}
	nuke := r.nuke(alice, bob)
	r.put(nuke, r.letter(alice, bob), r.nuke(alice, carol))
	r.must(r.store.Block(r.ctx, r.now()+hour, bob))
	lifts(false)
	stands(r, store.Standing{BlockedUntil: r.now() + hour})
	r.remove(nuke)
	lifts(true)
	stands(r, store.Standing{})
	lifts(true)
}

func tokensAreSwapped(r *durableRig) {
	var current store.Device
	for round := range byte(3) {
		was := current.Current
		equal(r, "swaps of one token", winners(r, func(i int) (bool, error) {
			next := store.Token{Hash: store.TokenHash{1, round, byte(i)}, Expires: r.now() + int64(round)}
			return r.store.SwapDevice(r.ctx, bob, was.Hash, store.Device{Current: next, Previous: was})
		}), 1)
		var err error
		current, _, err = r.store.Device(r.ctx, bob)
		r.must(err)
		equal(r, "previous token", current.Previous, was)
		equal(r, "round of the token", current.Current.Hash[1], round)
		equal(r, "expiry", current.Current.Expires, r.now()+int64(round))
	}
	equal(r, "swaps of a token that never was", winners(r, func(i int) (bool, error) {
		return r.store.SwapDevice(r.ctx, ID(i), current.Current.Hash, current)
	}), 0)
	equal(r, "enrolments", winners(r, func(i int) (bool, error) {
		return r.store.SwapDevice(r.ctx, ID(i), store.TokenHash{}, current)
	}), 16)

	r.pass(1000 * 24 * hour)
	r.must(r.store.Sweep(r.ctx))
	kept, _, err := r.store.Device(r.ctx, bob)
	r.must(err)
	equal(r, "device after its tokens expired", kept, current)
}

func secretIsMadeOnce(r *durableRig) {
	for _, name := range []string{"key", "it's another"} {
		equal(r, "makers of a secret", winners(r, func(i int) (bool, error) {
			fresh := append([]byte{0, byte(i)}, name...)
			value, err := r.store.Secret(r.ctx, name, fresh)
			return string(value) == string(fresh), err
		}), 1)
	}
}

func voucherIsSpentOnce(r *durableRig) {
	voucher := [32]byte{1}
	spends := func(want int) {
		r.Helper()
		equal(r, "spendings", winners(r, func(int) (bool, error) { return r.store.Spend(r.ctx, voucher, r.now()+hour) }), want)
	}
	spends(1)
	r.must(r.store.Refund(r.ctx, voucher))
	spends(1)
	r.pass(hour)
	r.must(r.store.Sweep(r.ctx))
	spends(0)
	r.pass(1)
	spends(1)
}
