package google

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"go.uber.org/goleak"

	"wiltkey-relay/googletest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// secret is part of every token that the tests use, and of no error.
const secret = "s3cret"

// nonce has a base64 with padding and with both URL-safe letters.
var nonce = []byte("\xfb\xff\xfe-the-32-bytes-of-a-challenge-")

// hastyClock skips to the end of each wait, and records it.
type hastyClock struct {
	*clockwork.FakeClock
	mu    sync.Mutex
	waits []time.Duration
}

func (c *hastyClock) NewTimer(d time.Duration) clockwork.Timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waits = append(c.waits, d)
	timer := c.FakeClock.NewTimer(d)
	c.Advance(d)
	return timer
}

type rig struct {
	*Client
	fake  *googletest.Server
	clock *hastyClock
}

func newRig(t *testing.T, changes ...func(*Options)) *rig {
	t.Helper()
	// Far from the real time, so that any use of that shows.
	clock := &hastyClock{FakeClock: clockwork.NewFakeClockAt(time.Date(2040, 5, 1, 12, 0, 0, 0, time.UTC))}
	fake := startFake(t, clock)
	t.Cleanup(func() {
		if violations := fake.Violations(); len(violations) > 0 {
			t.Errorf("bad requests: %q", violations)
		}
	})
	changes = append([]func(*Options){func(o *Options) { o.Clock = clock }}, changes...)
	return &rig{newClient(t, fake.Credentials(), changes...), fake, clock}
}

func startFake(t *testing.T, clock clockwork.Clock) *googletest.Server {
	t.Helper()
	fake, err := googletest.Start(googletest.Options{Clock: clock})
	must(t, err)
	t.Cleanup(fake.Close)
	return fake
}

func load(t *testing.T, credentials googletest.Credentials) (*Account, error) {
	t.Helper()
	path, err := credentials.Write(t.TempDir())
	must(t, err)
	return LoadAccount(path)
}

func newClient(t *testing.T, credentials googletest.Credentials, changes ...func(*Options)) *Client {
	t.Helper()
	account, err := load(t, credentials)
	must(t, err)
	if account.standIn == "" {
		t.Fatal("this account would leave loopback")
	}
	options := Options{Play: account, FCM: account, PackageName: googletest.DefaultPackageName}
	for _, change := range changes {
		change(&options)
	}
	client, err := New(options)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// ask makes a request of an API that succeeds unless a fault is played.
func (r *rig) ask(ctx context.Context, api googletest.API) error {
	switch api {
	case googletest.Publisher:
		r.fake.SetSubscription(secret, googletest.Plus(googletest.Active, r.clock.Now().Add(time.Hour)))
		purchase, err := r.Subscription(ctx, secret)
		if err == nil && !purchase.Entitled {
			return ErrRejected
		}
		return err
	case googletest.Integrity:
		return r.Attest(ctx, r.fake.IntegrityToken(r.fake.Genuine(nonce)), nonce)
	default:
		return r.Push(ctx, secret, nil)
	}
}

func eachAPI(t *testing.T, test func(*testing.T, googletest.API)) {
	for _, api := range []googletest.API{googletest.Publisher, googletest.Integrity, googletest.FCM} {
		t.Run(string(api), func(t *testing.T) { test(t, api) })
	}
}

func (r *rig) wantCalls(t *testing.T, api googletest.API, want int) {
	t.Helper()
	if got := r.fake.Count(api); got != want {
		t.Errorf("%s had %d calls, want %d", api, got, want)
	}
}

// wantError checks that err is of the one kind, or nil, and fit for a log.
func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	if err == nil {
		return
	}
	for _, kind := range []error{ErrUnavailable, ErrRejected, ErrUnregistered} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Errorf("%q is also %q", err, kind)
		}
	}
	for _, private := range []string{secret, "integrity.", "ya29.", "/tokens/"} {
		if strings.Contains(err.Error(), private) {
			t.Errorf("%q holds %q", err, private)
		}
	}
}

func wantMention(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
