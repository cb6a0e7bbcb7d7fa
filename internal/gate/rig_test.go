package gate

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

const oneDay = 24 * time.Hour

var (
	ctx       = context.Background()
	home      = netip.MustParseAddr("203.0.113.1")
	elsewhere = netip.MustParseAddr("203.0.113.2")
)

func openStore(t testing.TB) *sqldb.DB {
	t.Helper()
	db, err := sqldb.OpenSQLite(ctx, filepath.Join(t.TempDir(), "relay.db"), sqldb.Options{
		Clock: clockwork.NewFakeClock(), Log: slog.New(slog.DiscardHandler), MaxStorage: func() int64 { return math.MaxInt64 },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

// flakyDevices is the real store, with its reads counted and a switch for each kind of outage.
type flakyDevices struct {
	store.Devices
	reads                 atomic.Int32
	readsFail, writesFail bool
}

func (d *flakyDevices) Device(ctx context.Context, id proto.ID) (store.Device, store.Standing, error) {
	if d.reads.Add(1); d.readsFail {
		return store.Device{}, store.Standing{}, store.ErrUnavailable
	}
	return d.Devices.Device(ctx, id)
}

func (d *flakyDevices) SwapDevice(ctx context.Context, id proto.ID, was store.TokenHash, next store.Device) (bool, error) {
	if d.writesFail {
		return false, store.ErrUnavailable
	}
	return d.Devices.SwapDevice(ctx, id, was, next)
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is a gate whose clock starts at a UTC midnight.
type rig struct {
	*Gate
	t       failer
	clock   *clockwork.FakeClock
	devices *flakyDevices
	log     bytes.Buffer
}

func newRig(t failer, db *sqldb.DB, o Options) *rig {
	r := &rig{t: t, clock: clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)), devices: &flakyDevices{Devices: db}}
	o.Devices, o.Clock, o.Log = r.devices, r.clock, slog.New(slog.NewTextHandler(&r.log, nil))
	o.Counter = limiter.NewMemory(r.clock)
	o.Guard, o.Resolver = limiter.NewGuard(o.Counter, 60), limiter.NewResolver(nil, nil, o.Log)
	o.Difficulty, o.Capabilities = 1, []string{"group_fanout"}
	r.Gate = New(o)
	return r
}

type user struct {
	key    ed25519.PrivateKey
	pubkey string
	id     proto.ID
	caps   []string
}

func newUser() user {
	public, private, _ := ed25519.GenerateKey(nil)
	return user{private, fmt.Sprintf("%X", []byte(public)), sha256.Sum256(public), []string{"human_challenge"}}
}

type reply struct {
	Type, Message, Challenge, Seed string
	UserID                         string `json:"user_id"`
	ChallengeID                    string `json:"challenge_id"`
	Token                          string `json:"device_token"`
	Expires                        int64  `json:"device_token_expires_at"`
	Capabilities                   []string
}

// socket plays the app. It holds the latest outcome and reply.
type socket struct {
	Outcome
	reply
	t         failer
	user      user
	login     *Login
	challenge string
}

func (r *rig) dial(u user, from netip.Addr) *socket {
	s := &socket{t: r.t, user: u, login: r.Begin(from)}
	s.read(s.login.AppendChallenge(nil))
	s.challenge = s.Challenge
	return s
}

func (s *socket) read(text []byte) {
	if s.reply = (reply{}); len(text) > 0 && json.Unmarshal(text, &s.reply) != nil {
		s.t.Fatalf("bad reply %q", text)
	}
}

func (s *socket) say(format string, args ...any) *socket {
	s.Outcome = s.login.Step(ctx, fmt.Appendf(nil, format, args...))
	s.read(s.Reply)
	return s
}

func (s *socket) authMessage(token, signed string) string {
	caps, _ := json.Marshal(s.user.caps)
	return fmt.Sprintf(`{"type":"AUTH","pubkey":%q,"signature":"%x","device_token":%q,"client_caps":%s}`,
		s.user.pubkey, ed25519.Sign(s.user.key, []byte(signed)), token, caps)
}

func (s *socket) auth(token string) *socket {
	return s.say("%s", s.authMessage(token, s.challenge+token))
}

// work sends a right or wrong proof, if one is asked for.
func (s *socket) work(right bool) *socket {
	for nonce := 0; s.Type == "TOKEN_CHALLENGE"; nonce++ {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s%d%s", s.Challenge, nonce, s.user.pubkey))
		if strings.HasPrefix(hex.EncodeToString(sum[:]), "0") == right {
			return s.say(`{"type":"AUTH_TOKEN_ISSUE","pow_nonce":%d}`, nonce)
		}
	}
	return s
}

func (s *socket) answer() int { return (5 - int(sha256.Sum256([]byte(s.Seed + "k"))[0])%5) % 5 }

// solve answers the puzzle, if one is set.
func (s *socket) solve(offBy int) *socket {
	if s.Seed == "" {
		return s
	}
	return s.say(`{"type":"AUTH_CHALLENGE_SOLUTION","challenge_id":%q,"answer":%d}`, s.ChallengeID, (s.answer()+offBy)%5)
}

func (r *rig) enrol(u user, from netip.Addr) *socket { return r.dial(u, from).auth("").work(true) }

func (r *rig) back(u user, token string) *socket { return r.dial(u, home).auth(token) }

// onTheWire is what the app must read for each reason: a type, or the message of an AUTH_REJECTED.
var onTheWire = map[Reason]string{
	TokenAccepted: "AUTH_OK", TokenRenewed: "AUTH_OK", TokenIssued: "AUTH_OK",
	OutOfTurn: "ERROR", BadSignature: "ERROR", StoreDown: "ERROR",
	TokenInvalid: "token_invalid", BadWork: "pow_invalid", IssuanceUnavailable: "issuance_unavailable",
	DailyCap: "issuance_rate_limited", Banned: "issuance_rate_limited",
	Barred: "issuance_rate_limited", EnrolmentClosed: "issuance_rate_limited",
	PuzzleFailed: "challenge_failed", PuzzleCooldown: "challenge_cooldown", PuzzleUnsupported: "challenge_upgrade_required",
}

// ends checks that the login has ended for this reason.
func (s *socket) ends(reason Reason) *socket {
	s.t.Helper()
	wire, verdict, id := s.Type, Refuse, proto.ID{}
	switch s.Type {
	case "AUTH_REJECTED":
		wire = s.Message
	case "AUTH_OK":
		verdict, id = Admit, s.user.id
	}
	if s.Reason != reason || wire != onTheWire[reason] || s.Verdict != verdict || s.User != id ||
		(s.Token != "") != (reason == TokenIssued || reason == TokenRenewed) {
		s.t.Fatalf("want %v, got %v with verdict %d: %s", reason, s.Reason, s.Verdict, s.Reply)
	}
	return s
}

// together takes n sockets' last steps at once, and counts the reasons.
func together(n int, open func() *socket, last func(*socket) *socket) ([]*socket, map[Reason]int) {
	sockets, reasons := make([]*socket, n), map[Reason]int{}
	for i := range sockets {
		sockets[i] = open()
	}
	var all sync.WaitGroup
	for _, s := range sockets {
		all.Go(func() { last(s) })
	}
	all.Wait()
	for _, s := range sockets {
		reasons[s.Reason]++
	}
	return sockets, reasons
}

func finishWork(s *socket) *socket { return s.work(true) }
