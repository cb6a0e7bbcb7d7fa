package push

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/googletest"
	"wiltkey-relay/internal/google"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shared returns the options of the nodes of one cluster.
func shared(t *testing.T) (Options, *googletest.Server, *clockwork.FakeClock) {
	fake, err := googletest.Start(googletest.Options{})
	must(t, err)
	t.Cleanup(fake.Close)
	path, err := fake.Credentials().Write(t.TempDir())
	must(t, err)
	account, err := google.LoadAccount(path)
	must(t, err)
	client, err := google.New(google.Options{FCM: account})
	must(t, err)
	db, err := sqldb.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "relay.db"), sqldb.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	clock := clockwork.NewFakeClock()
	return Options{Google: client, Tokens: db, Counter: limiter.NewMemory(clock), Clock: clock, Log: slog.New(slog.DiscardHandler)}, fake, clock
}

// wake is Wake with the workers' part done at once.
func (p *Pusher) wake(user proto.ID, contentType string) {
	p.Wake(user, proto.ID{9}, []byte(contentType))
	for len(p.queue) > 0 {
		p.serve(context.Background(), <-p.queue)
	}
}

func TestNodesKeepOnePace(t *testing.T) {
	opts, fake, clock := shared(t)
	one, other, user := New(opts), New(opts), proto.ID{1}
	expect := func(want int) {
		t.Helper()
		if got := len(fake.Pushes()); got != want {
			t.Fatalf("%d pushes, want %d", got, want)
		}
	}
	one.wake(user, "text")
	must(t, one.Register(t.Context(), user, "token"))
	one.wake(user, "text")
	expect(1)
	clock.Advance(pace * 9 / 10)
	other.wake(user, "text")
	expect(1)
	clock.Advance(pace / 10)
	other.wake(user, "text")
	one.wake(user, "text")
	expect(2)
	for range 2 * emergencyRate.Burst {
		one.wake(user, emergency)
	}
	expect(2 + emergencyRate.Burst)
}

func TestDeadTokenIsDeleted(t *testing.T) {
	opts, fake, _ := shared(t)
	p, user := New(opts), proto.ID{1}
	must(t, p.Register(t.Context(), user, "dead"))
	fake.Unregister("dead")
	p.wake(user, "text")
	if _, err := opts.Tokens.PushToken(t.Context(), user); !errors.Is(err, store.ErrNotFound) || p.Stats() != (Stats{Unregistered: 1}) {
		t.Fatalf("%v, %+v", err, p.Stats())
	}
}

func TestWakeNeitherBlocksNorRepeats(t *testing.T) {
	p, text := New(Options{Clock: clockwork.NewFakeClock()}), []byte("text")
	if n := testing.AllocsPerRun(100, func() { p.Wake(proto.ID{}, proto.ID{}, text) }); n != 0 || p.Stats().Queued != 1 {
		t.Fatalf("%v allocations, %+v", n, p.Stats())
	}
	for i := range queueLength {
		p.Wake(proto.ID{1, byte(i), byte(i >> 8)}, proto.ID{}, text)
	}
	if p.Stats() != (Stats{Queued: queueLength, Dropped: 1}) {
		t.Fatalf("%+v", p.Stats())
	}
}
