package redis_test

import (
	"bytes"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/servicetest"
)

var quiet = slog.New(slog.DiscardHandler)

// rig is a Store on a fake clock.
type rig struct {
	*redis.Store
	t       testing.TB
	service *servicetest.Service
	clock   *clockwork.FakeClock
}

func newRig(t testing.TB, service *servicetest.Service) *rig {
	clock := clockwork.NewFakeClockAt(time.Unix(1_800_000_000, 0))
	return &rig{open(t, service, redis.Options{Clock: clock}), t, service, clock}
}

func open(t testing.TB, service *servicetest.Service, o redis.Options) *redis.Store {
	trust, err := service.TLSConfig()
	if must(t, err); trust != nil {
		o.RootCAs = trust.RootCAs
	}
	if o.Addr = service.URL; o.Log == nil {
		o.Log = quiet
	}
	s, err := redis.Open(o)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func user(n int) proto.ID { return proto.IDOf([]byte{byte(n), byte(n >> 8)}) }

// letters makes n letters that last an hour, numbered from first.
func (r *rig) letters(from, to int, first store.Seq, n int) []store.Letter {
	letters := make([]store.Letter, n)
	for i := range letters {
		letters[i] = store.Letter{
			Sender: user(from), Payer: user(from), Recipient: user(to), Seq: first + store.Seq(i),
			Expires: r.clock.Now().Unix() + 3600, Envelope: bytes.Repeat([]byte("x"), 256), Size: 256,
		}
	}
	return letters
}

func (r *rig) put(letters []store.Letter) (stored int) {
	for _, refusal := range r.Put(r.t.Context(), letters) {
		if refusal == nil {
			stored++
		}
	}
	return stored
}

func seqsOf(letters []store.Letter) (seqs []store.Seq) {
	for _, letter := range letters {
		seqs = append(seqs, letter.Seq)
	}
	return seqs
}

func (r *rig) expectQueue(to int, want ...store.Seq) {
	r.t.Helper()
	pages, err := r.Fetch(r.t.Context(), []store.Query{{Recipient: user(to), MaxBytes: 1 << 20}})
	if must(r.t, err); !slices.Equal(seqsOf(pages[0].Letters), want) {
		r.t.Fatalf("the queue is %v, want %v", seqsOf(pages[0].Letters), want)
	}
}

func (r *rig) expectWaiting(messages int64) {
	r.t.Helper()
	waiting, err := r.Waiting(r.t.Context())
	if must(r.t, err); waiting != (store.Usage{Messages: messages, Bytes: 512 * messages}) {
		r.t.Fatalf("%+v waiting, want %d messages", waiting, messages)
	}
}

func (r *rig) awaitHealth(want bool) {
	r.t.Helper()
	servicetest.Eventually(r.t, "health has changed", func() bool {
		r.clock.Advance(100 * time.Millisecond)
		return r.Healthy() == want
	})
}
