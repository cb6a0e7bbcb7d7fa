package gate

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
	"unsafe"
)

func TestEnrolThenReturn(t *testing.T) {
	db, u := openStore(t), newUser()
	r := newRig(t, db, Options{DailyPerAddress: 1, Puzzle: PuzzleAlways})
	s := r.dial(u, home).auth("")
	if s.Wait != 60*time.Second || len(s.challenge) != 64 || s.Challenge != s.challenge {
		t.Fatalf("%s, wait %v", s.Reply, s.Wait)
	}
	if s.work(true).Wait != 90*time.Second || len(s.Seed) != 32 || len(s.ChallengeID) != 32 {
		t.Fatalf("%s, wait %v", s.Reply, s.Wait)
	}
	token := s.solve(0).ends(TokenIssued).Token
	if len(token) != 64 || s.Expires != r.clock.Now().Add(60*oneDay).Unix() ||
		s.UserID != u.id.String() || !slices.Equal(s.Capabilities, []string{"group_fanout"}) {
		t.Fatalf("%s", s.Reply)
	}
	s.auth(token).ends(OutOfTurn)

	if err := db.Block(ctx, r.now()+hour, u.id); err != nil {
		t.Fatal(err)
	}
	if s := r.back(u, strings.ToUpper(token)).ends(TokenAccepted); s.Standing.BlockedUntil != r.now()+hour {
		t.Errorf("standing %+v", s.Standing)
	}
	r.back(newUser(), token).ends(TokenInvalid)
	r.back(u, "junk").ends(TokenInvalid)
}

func TestFailuresBanOnlyEnrolment(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 9}), newUser()
	token := r.enrol(u, home).Token
	for name, fail := range map[string]func(*socket){
		"token not signed":  func(s *socket) { s.say("%s", s.authMessage(token, s.challenge)).ends(BadSignature) },
		"another challenge": func(s *socket) { s.say("%s", s.authMessage("", r.dial(u, home).challenge)).ends(BadSignature) },
		"no signature":      func(s *socket) { s.say(`{"type":"AUTH","pubkey":%q}`, u.pubkey).ends(BadSignature) },
		"wrong work":        func(s *socket) { s.auth("").work(false).ends(BadWork) },
		"no work":           func(s *socket) { s.auth("").say(`{"type":"AUTH_TOKEN_ISSUE"}`).ends(BadWork) },
	} {
		t.Log(name)
		r.back(u, "stale").ends(TokenInvalid) // which is no failure
		fail(r.dial(u, home))
		fail(r.dial(u, home))
		early := r.dial(newUser(), home).auth("")
		fail(r.dial(u, home))
		early.work(true).ends(Banned)
		r.dial(newUser(), home).auth("").ends(Banned)
		r.back(u, token).ends(TokenAccepted)
		r.enrol(newUser(), elsewhere).ends(TokenIssued)
		r.clock.Advance(5 * time.Minute)
		r.enrol(newUser(), home).ends(TokenIssued)
		r.clock.Advance(time.Hour)
	}
}

func TestMessagesOutOfPlace(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 1}), newUser()
	r.dial(u, home).say(`{"type":"SEND_MESSAGE"}`).ends(OutOfTurn)
	r.dial(u, home).say(`{"type":"AUTH_TOKEN_ISSUE","pow_nonce":0}`).ends(OutOfTurn)
	r.dial(u, home).auth("").auth("").ends(OutOfTurn)
	r.dial(u, home).auth("").say(`{"type":"AUTH_CHALLENGE_SOLUTION","challenge_id":"","answer":0}`).ends(OutOfTurn)

	s := r.dial(u, home)
	for message, want := range map[string]string{`{"type":"HELLO"}`: "", `{"type"`: "ERROR", `[]`: "ERROR"} {
		if s.say("%s", message); s.Type != want || s.Verdict != Continue || s.Wait != 0 {
			t.Errorf("%s: %+v", message, s.Outcome)
		}
	}
	s.auth("").work(true).ends(TokenIssued)

	s = r.dial(u, home)
	for range maxStrays {
		s.say(`{`)
	}
	s.say(`{`).ends(OutOfTurn)
}

func TestAReturningLoginIsCheap(t *testing.T) {
	r, u := newRig(t, openStore(t), Options{DailyPerAddress: 1}), newUser()
	token := r.enrol(u, home).Token
	r.options.Counter, r.options.Guard, r.options.Resolver = nil, nil, nil // any use would panic
	r.devices.reads.Store(0)
	if r.back(u, token).ends(TokenAccepted); r.devices.reads.Load() != 1 {
		t.Errorf("%d reads", r.devices.reads.Load())
	}
	if size := unsafe.Sizeof(Login{}); size > 80 {
		t.Errorf("a Login has %d bytes", size)
	}

	s := r.dial(u, home)
	message, begun := []byte(s.authMessage(token, s.challenge+token)), *s.login
	inStore := testing.AllocsPerRun(100, func() { _, _, _ = r.devices.Device(ctx, u.id) })
	inAll := testing.AllocsPerRun(100, func() {
		if *s.login = begun; s.login.Step(ctx, message).Verdict != Admit {
			t.Fatal("refused")
		}
	})
	// One is the reply. The other is slack for the race detector, under which pools drop items.
	if inAll-inStore > 2 {
		t.Errorf("%v allocations, %v of them the store's", inAll, inStore)
	}
}

func TestReasonsHaveTheirOwnLabels(t *testing.T) {
	seen := map[string]bool{"": true}
	for reason := range ReasonCount {
		if seen[reason.String()] {
			t.Errorf("reason %d is %q", reason, reason)
		}
		seen[reason.String()] = true
	}
}

// No fixed message can answer a fresh challenge or puzzle, so none may be admitted at any stage.
func FuzzStep(f *testing.F) {
	for stage := range uint8(3) {
		f.Add(stage, `{"type":"AUTH","pubkey":"`+strings.Repeat("0", 64)+`","signature":"`+strings.Repeat("0", 128)+`"}`)
		f.Add(stage, `{"type":"AUTH_TOKEN_ISSUE","pow_nonce":-1}`)
		f.Add(stage, `{"type":"AUTH_CHALLENGE_SOLUTION","challenge_id":"\u0000","answer":0}`)
	}
	db, u := openStore(f), newUser()
	f.Fuzz(func(t *testing.T, stage uint8, message string) {
		if !utf8.ValidString(message) {
			return
		}
		s := newRig(t, db, Options{DailyPerAddress: 1, Puzzle: PuzzleAlways}).dial(u, home)
		if stage%3 > 0 {
			s.auth("")
		}
		if stage%3 > 1 {
			s.work(true)
		}
		s.say("%s", message)
		if s.Verdict == Admit || (s.Verdict == Continue) != (s.Reason == Pending) || s.Verdict == Refuse && !json.Valid(s.Reply) {
			t.Fatalf("%+v", s.Outcome)
		}
	})
}
