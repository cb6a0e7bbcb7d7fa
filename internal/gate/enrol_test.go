package gate

import (
	"cmp"
	"net/netip"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

func TestTheDailyCapHoldsUnderConcurrency(t *testing.T) {
	r := newRig(t, openStore(t), Options{DailyPerAddress: 5})
	for range 2 {
		_, reasons := together(30, func() *socket { return r.dial(newUser(), home).auth("") }, finishWork)
		if reasons[TokenIssued] != 5 || reasons[DailyCap] != 25 {
			t.Fatal(reasons)
		}
		r.clock.Advance(oneDay)
	}
	if log := r.log.String(); strings.Count(log, "WK_ISSUANCE_DAILY_IP") != 1 || strings.Contains(log, home.String()) {
		t.Errorf("log: %s", log)
	}
}

func TestAdaptiveSparesOnlyOneOfARush(t *testing.T) {
	r := newRig(t, openStore(t), Options{DailyPerAddress: 5, Puzzle: PuzzleAdaptive})
	sockets, reasons := together(30, func() *socket { return r.dial(newUser(), home).auth("") }, finishWork)
	if reasons[TokenIssued] != 1 || reasons[Pending] != 29 {
		t.Fatal(reasons)
	}
	clear(reasons)
	for _, s := range sockets {
		reasons[s.solve(0).Reason]++
	}
	if reasons[TokenIssued] != 5 || reasons[DailyCap] != 25 {
		t.Fatal(reasons)
	}
}

func TestStrikesAndCooldown(t *testing.T) {
	const solution = `{"type":"AUTH_CHALLENGE_SOLUTION","challenge_id":%q%s}`
	r, u, old := newRig(t, openStore(t), Options{DailyPerAddress: 1, Puzzle: PuzzleAlways}), newUser(), newUser()
	old.caps = nil
	r.enrol(old, home).ends(PuzzleUnsupported)
	puzzleOfZero := func() *socket {
		for {
			if s := r.enrol(u, home); s.answer() == 0 {
				return s
			}
		}
	}
	early, s := puzzleOfZero(), puzzleOfZero()
	s.say(solution, s.ChallengeID, "").ends(PuzzleFailed)
	puzzleOfZero().say(solution, early.ChallengeID, `,"answer":0`).ends(PuzzleFailed)
	r.enrol(u, home).solve(1).ends(PuzzleFailed)
	early.solve(0).ends(PuzzleCooldown)
	r.clock.Advance(30*time.Minute - time.Second)
	r.enrol(u, home).ends(PuzzleCooldown)
	r.clock.Advance(time.Second)
	puzzleOfZero().solve(0).ends(TokenIssued)
}

func TestTheOperatorDecidesWhoEnrols(t *testing.T) {
	db, member, guest := openStore(t), newUser(), newUser()
	decide := func(u user, access store.Access) {
		if _, err := db.Decide(ctx, u.id, access, true); err != nil {
			t.Fatal(err)
		}
	}
	newRig(t, db, Options{DailyPerAddress: 9}).enrol(member, home).ends(TokenIssued)
	r := newRig(t, db, Options{DailyPerAddress: 9, ClosedEnrolment: true})
	r.clock.Advance(100 * oneDay)
	r.enrol(member, home).ends(TokenIssued)
	r.enrol(guest, home).ends(EnrolmentClosed)
	decide(guest, store.Allowed)
	token, working := r.enrol(guest, home).ends(TokenIssued).Token, r.dial(guest, home).auth("")
	decide(guest, store.Barred)
	r.back(guest, token).ends(Barred)
	r.enrol(guest, home).ends(Barred)
	working.work(true).ends(Barred)
}

// The model is an app that keeps the latest token it was given, and a ledger of each day's tokens.
func TestGateAgainstAModel(t *testing.T) {
	db := openStore(t)
	rapid.Check(t, func(t *rapid.T) {
		type app struct {
			user
			token   string
			expires int64
			freeOn  int64
		}
		type addressDay struct {
			address netip.Addr
			day     int64
		}
		limit := rapid.IntRange(1, 3).Draw(t, "limit")
		mode := rapid.SampledFrom([]PuzzleMode{PuzzleOff, PuzzleAdaptive, PuzzleAlways}).Draw(t, "mode")
		r, issued := newRig(t, db, Options{DailyPerAddress: limit, Puzzle: mode}), map[addressDay]int{}
		apps := []*app{{user: newUser()}, {user: newUser()}, {user: newUser()}}
		pick := func(t *rapid.T) *app { return apps[rapid.IntRange(0, len(apps)-1).Draw(t, "app")] }
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) {
				spans := []time.Duration{time.Minute, 13 * time.Hour, 6 * oneDay, 53 * oneDay}
				r.clock.Advance(rapid.SampledFrom(spans).Draw(t, "span"))
			},
			"outage": func(t *rapid.T) { r.devices.writesFail = rapid.IntRange(0, 3).Draw(t, "outage") == 3 },
			"return": func(t *rapid.T) {
				a := pick(t)
				switch left := a.expires - r.now(); {
				case left <= 0:
					r.back(a.user, cmp.Or(a.token, "never issued")).ends(TokenInvalid)
				case left > 7*day || r.devices.writesFail:
					r.back(a.user, a.token).ends(TokenAccepted)
				default:
					s := r.back(a.user, a.token).ends(TokenRenewed)
					r.back(a.user, a.token).ends(TokenAccepted) // its other socket
					a.token, a.expires = s.Token, s.Expires
				}
			},
			"enrol": func(t *rapid.T) {
				a := pick(t)
				at := addressDay{rapid.SampledFrom([]netip.Addr{home, elsewhere}).Draw(t, "address"), r.now() / day}
				free := a.expires > r.now() && a.freeOn != at.day
				s := r.enrol(a.user, at.address)
				if !free && issued[at] == limit {
					s.ends(DailyCap)
					return
				}
				if due := mode == PuzzleAlways || mode == PuzzleAdaptive && issued[at] > 0; due != (s.Seed != "") {
					t.Fatalf("puzzle due: %t, got %s", due, s.Reply)
				} else if due && rapid.Bool().Draw(t, "gives up") {
					return
				}
				if s.solve(0); r.devices.writesFail {
					s.ends(IssuanceUnavailable)
					return
				}
				a.token, a.expires = s.ends(TokenIssued).Token, s.Expires
				if free {
					a.freeOn = at.day
				} else {
					issued[at]++
				}
			},
		})
	})
}
