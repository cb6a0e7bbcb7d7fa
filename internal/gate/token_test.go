package gate

import (
	"errors"
	"testing"
	"time"

	"wiltkey-relay/store"
)

func TestRenewal(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 1}), newUser()
	first := r.enrol(u, home).Token
	r.clock.Advance(53*oneDay - time.Second)
	r.back(u, first).ends(TokenAccepted)
	r.clock.Advance(time.Second)
	r.back(u, first).ends(TokenRenewed) // and the reply is lost
	r.clock.Advance(12*time.Hour - time.Second)
	r.back(u, first).ends(TokenAccepted)
	r.clock.Advance(time.Second)
	second := r.back(u, first).ends(TokenRenewed).Token
	r.back(u, first).ends(TokenAccepted)
	r.clock.Advance(oneDay)
	r.back(u, first).ends(TokenInvalid)
	r.back(u, second).ends(TokenAccepted)
	r.clock.Advance(59 * oneDay)
	r.back(u, second).ends(TokenInvalid)
}

func TestSocketsThatRenewAtOnceGetOneToken(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 1}), newUser()
	old := r.enrol(u, home).Token
	for _, wait := range []time.Duration{55 * oneDay, 13 * time.Hour} {
		r.clock.Advance(wait)
		sockets, reasons := together(8, func() *socket { return r.dial(u, home) }, func(s *socket) *socket { return s.auth(old) })
		if reasons[TokenRenewed] != 1 || reasons[TokenAccepted] != 7 {
			t.Fatal(reasons)
		}
		for _, s := range sockets {
			if s.Token != "" {
				r.back(u, s.Token).ends(TokenAccepted)
			}
		}
	}
}

func TestTwoSocketsThatEnrolAtOnceBothGetFullTokens(t *testing.T) {
	db := openStore(t)
	for kept := range 2 {
		r, u := newRig(t, db, Options{DailyPerAddress: 2}), newUser()
		sockets, _ := together(2, func() *socket { return r.dial(u, home).auth("") }, finishWork)
		r.enrol(newUser(), home).ends(TokenIssued) // the two cost one
		r.enrol(newUser(), home).ends(DailyCap)
		token := sockets[kept].ends(TokenIssued).Token
		r.clock.Advance(50 * oneDay)
		r.back(u, token).ends(TokenAccepted)
		r.clock.Advance(4 * oneDay)
		r.back(u, token).ends(TokenRenewed)
	}
}

func TestAStoreOutageCostsNoToken(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 1}), newUser()
	token := r.enrol(u, home).Token
	r.clock.Advance(55 * oneDay)
	working := r.dial(newUser(), home).auth("")

	r.devices.readsFail = true
	r.back(u, token).ends(StoreDown)
	r.enrol(newUser(), home).ends(IssuanceUnavailable)
	working.work(true).ends(IssuanceUnavailable)

	r.devices.readsFail, r.devices.writesFail = false, true
	r.back(u, token).ends(TokenAccepted)
	r.enrol(newUser(), home).ends(IssuanceUnavailable)
	r.enrol(u, home).ends(IssuanceUnavailable)

	r.devices.writesFail = false
	r.back(u, token).ends(TokenRenewed)
	r.enrol(newUser(), home).ends(TokenIssued)
	r.enrol(u, home).ends(TokenIssued)
}

func TestCheckToken(t *testing.T) {
	db, u := openStore(t), newUser()
	r := newRig(t, db, Options{DailyPerAddress: 1})
	token := r.enrol(u, home).Token
	var access store.Access
	decide := func(decision store.Access) {
		_, withdrawErr := db.Decide(ctx, u.id, access, false)
		_, err := db.Decide(ctx, u.id, decision, true)
		if access = decision; withdrawErr != nil || err != nil {
			t.Fatal(withdrawErr, err)
		}
	}
	check := func(decision store.Access, token string, want error) {
		t.Helper()
		decide(decision)
		if standing, err := r.CheckToken(ctx, u.id, []byte(token)); !errors.Is(err, want) || err == nil && standing.Access != access {
			t.Errorf("got %+v, %v, want %v", standing, err, want)
		}
	}
	check(store.Allowed, token, nil)
	check(store.Allowed, "", ErrTokenMissing)
	check(store.Allowed, token[1:], ErrTokenInvalid)
	check(store.Barred, token, ErrBarred)
	r.clock.Advance(60 * oneDay)
	check(store.Undecided, token, ErrTokenInvalid)
	db.Close()
	if _, err := r.CheckToken(ctx, u.id, []byte(token)); !errors.Is(err, ErrStoreDown) {
		t.Errorf("with the store closed: %v", err)
	}
}
