package router

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/jonboulle/clockwork"
	"go.uber.org/goleak"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// flakyMail is a real store behind a switch.
type flakyMail struct {
	store.Mail
	down    atomic.Bool
	commits atomic.Int64
}

func (f *flakyMail) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	f.commits.Add(1)
	if f.down.Load() {
		return slices.Repeat([]error{store.ErrUnavailable}, len(letters)), store.ErrUnavailable
	}
	return f.Mail.Commit(ctx, letters, removals)
}

func (f *flakyMail) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	if f.down.Load() {
		return nil, store.ErrUnavailable
	}
	return f.Mail.Fetch(ctx, queries)
}

func (f *flakyMail) Healthy() bool { return !f.down.Load() }

type rig struct {
	*Router
	t      failer
	db     *sqldb.DB
	mail   *flakyMail
	clock  *clockwork.FakeClock
	began  time.Time
	budget *loop.Budget

	mu    sync.Mutex
	woken []proto.ID
}

func openDB(t testing.TB, clock clockwork.Clock) *sqldb.DB {
	db, err := sqldb.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "relay.db"), sqldb.Options{Clock: clock})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func newClock() *clockwork.FakeClock {
	return clockwork.NewFakeClockAt(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
}

func newRig(t failer, db *sqldb.DB, clock *clockwork.FakeClock, budget int64) *rig {
	r := &rig{t: t, db: db, mail: &flakyMail{Mail: db}, clock: clock, began: clock.Now(), budget: loop.NewBudget(budget)}
	r.Router = New(Options{Mail: r.mail, Standings: db, Waker: r, Budget: r.budget, Clock: clock, Log: slog.New(slog.DiscardHandler)})
	return r
}

func start(t testing.TB) *rig {
	clock := newClock()
	r := newRig(t, openDB(t, clock), clock, 64<<20)
	t.Cleanup(r.close)
	return r
}

func (r *rig) close() {
	r.mail.down.Store(false)
	if err := r.Close(context.Background()); err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) Wake(recipient, _ proto.ID, _ []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.woken = append(r.woken, recipient)
}

func (r *rig) wakings() int {
	r.quiesce()
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.woken)
}

// quiesce waits for the lane, whose answers to fetches come behind its chores.
func (r *rig) quiesce() {
	for range 3 {
		_ = r.lanes[0].flush(context.Background())
	}
}

// waiting is how many letters the store holds for a user.
func (r *rig) waiting(id proto.ID) int {
	r.quiesce()
	pages, err := r.db.Fetch(context.Background(), []store.Query{{Recipient: id, MaxBytes: 1 << 30}})
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	return len(pages[0].Letters)
}

func newID() (id proto.ID) {
	_, _ = rand.Read(id[:])
	return id
}

func newSender() *Sender {
	id := newID()
	return &Sender{ID: id, Payer: id, Outbox: NewBell()}
}

func (r *rig) message(from *Sender, envelope string) *Post {
	return NewMessage(from, []byte("text"), proto.Text(envelope), int64(len(envelope)), r.clock.Now())
}

func (r *rig) send(from *Sender, to proto.ID, envelope string) error {
	p := r.message(from, envelope)
	return r.Send(p, to)
}

func (r *rig) tell(from *Sender, to proto.ID, envelopes ...string) {
	r.t.Helper()
	for _, envelope := range envelopes {
		if err := r.send(from, to, envelope); err != nil {
			r.t.Fatalf("%v", err)
		}
	}
}

// phone is a socket, read as the app reads it.
type phone struct {
	*Socket
	rig   *rig
	poked atomic.Bool
	news  News
	heard []string
	// ping is the latest that has not been answered, and covered how much of heard it confirms.
	ping    []byte
	covered int
}

func (p *phone) Poke() { p.poked.Store(true) }

func (r *rig) connect(id proto.ID) *phone {
	p := &phone{rig: r}
	p.Socket = r.Join(id, store.Standing{}, p)
	return p
}

// online connects a user and waits until they have caught up.
func (r *rig) online(id proto.ID) *phone {
	p := r.connect(id)
	r.quiesce()
	return p
}

func (r *rig) now() Moment {
	return Moment{Monotonic: r.clock.Since(r.began) + time.Second, Wall: r.clock.Now()}
}

// read takes the socket's output as its loop would, only after a poke or at the time it asked for,
// and returns the envelopes.
func (p *phone) read() []string {
	now := p.rig.now()
	if !p.poked.Swap(false) && (p.news.Due == 0 || now.Monotonic < p.news.Due) {
		return nil
	}
	var out []byte
	out, p.news = p.Fill(nil, now)
	before := len(p.heard)
	for in := bytes.NewReader(out); ; {
		f, err := ws.ReadFrame(in)
		var m struct{ Envelope, Status, Meta string }
		switch {
		case errors.Is(err, io.EOF):
			return p.heard[before:]
		case err == nil && f.Header.OpCode == ws.OpPing:
			p.ping, p.covered = f.Payload, len(p.heard)
		case err == nil && json.Unmarshal(f.Payload, &m) == nil:
			p.heard = append(p.heard, m.Envelope+m.Status+m.Meta)
		default:
			p.rig.t.Fatalf("bad frame %.80q: %v", f.Payload, err)
		}
	}
}

// pong answers the latest ping, if there is one.
func (p *phone) pong() bool {
	if p.ping == nil {
		return false
	}
	if !p.Confirm(p.ping) {
		p.rig.t.Fatalf("a pong that was asked for did not count")
	}
	p.ping = nil
	return true
}

// drain reads and confirms until nothing more comes.
func (p *phone) drain() []string {
	before := len(p.heard)
	for calm := 0; calm < 2; calm++ {
		p.rig.quiesce()
		if len(p.read()) > 0 || p.pong() {
			calm = -1
		}
		p.rig.clock.Advance(retryEvery)
	}
	return p.heard[before:]
}

func (r *rig) same(got []string, want ...string) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("want %.20q, got %.20q", want, got)
	}
}
