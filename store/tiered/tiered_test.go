package tiered_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/sqldb"
	"wiltkey-relay/store/storetest"
	"wiltkey-relay/store/tiered"
)

var (
	quiet      = slog.New(slog.DiscardHandler)
	alice, bob = proto.ID{1}, proto.ID{2}
)

// observed is SQLite that counts its commits, and can run something just before a read.
type observed struct {
	*sqldb.DB
	commits     atomic.Int64
	beforeFetch func()
}

func (o *observed) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	o.commits.Add(1)
	return o.DB.Commit(ctx, letters, removals)
}

func (o *observed) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	if before := o.beforeFetch; before != nil {
		o.beforeFetch = nil
		before()
	}
	return o.DB.Fetch(ctx, queries)
}

type rig struct {
	*tiered.Mail
	t            *testing.T
	clock        *clockwork.FakeClock
	service      *servicetest.Service
	fast         *redis.Store
	sql          *observed
	localPercent atomic.Int64
}

func newRig(t *testing.T, service *servicetest.Service) *rig {
	return newRigAt(t, service, clockwork.NewFakeClock())
}

func newRigAt(t *testing.T, service *servicetest.Service, clock *clockwork.FakeClock) *rig {
	r := &rig{t: t, service: service, clock: clock}
	db, err := sqldb.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "relay.db"), sqldb.Options{Clock: r.clock})
	r.must(err)
	t.Cleanup(func() { db.Close() })
	r.sql = &observed{DB: db}
	r.fast, err = redis.Open(redis.Options{Addr: service.URL, Clock: r.clock, Log: quiet})
	r.must(err)
	t.Cleanup(r.fast.Close)
	r.restart()
	return r
}

// restart forgets all that the relay knew of where its mail is.
func (r *rig) restart() {
	r.Mail = tiered.New(tiered.Options{
		Fast: r.fast, Durable: r.sql, ThresholdPercent: 80, Clock: r.clock, Log: quiet,
		LocalMemory: func() float64 { return float64(r.localPercent.Load()) / 100 },
	})
	r.t.Cleanup(r.Close)
}

func (r *rig) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

// put stores letters for bob. A negative number is a nuke.
func (r *rig) put(mail store.Mail, seqs ...store.Seq) {
	r.t.Helper()
	var letters []store.Letter
	for _, seq := range seqs {
		letter := store.Letter{
			Recipient: bob, Sender: alice, Payer: alice, Seq: seq,
			Expires: r.clock.Now().Add(proto.Hold).Unix(), Envelope: proto.Text("hi"), Size: 2,
		}
		if seq < 0 {
			letter.Seq, letter.Kind = -seq, store.Nuke
		}
		letters = append(letters, letter)
	}
	refusals, err := mail.Commit(r.t.Context(), letters, nil)
	r.must(errors.Join(append(refusals, err)...))
}

func (r *rig) remove(seqs ...store.Seq) error {
	_, err := r.Commit(r.t.Context(), nil, []store.Removal{{Recipient: bob, Seqs: seqs}})
	return err
}

func (r *rig) front(mail store.Mail, maxBytes int) (seqs []store.Seq, page store.Page) {
	pages, err := mail.Fetch(r.t.Context(), []store.Query{{Recipient: alice}, {Recipient: bob, MaxBytes: maxBytes}})
	r.must(err)
	for _, letter := range pages[1].Letters {
		seqs = append(seqs, letter.Seq)
	}
	return seqs, pages[1]
}

func (r *rig) expect(mail store.Mail, want ...store.Seq) store.Page {
	r.t.Helper()
	got, page := r.front(mail, 1<<20)
	if !slices.Equal(got, want) {
		r.t.Fatalf("the queue is %v, want %v", got, want)
	}
	return page
}

func (r *rig) await(what string, holds func(tiered.Stats) bool) {
	r.t.Helper()
	servicetest.Eventually(r.t, what, func() bool { r.clock.Advance(time.Second); return holds(r.Stats()) })
}

func (r *rig) awaitRedis(inUse bool) {
	r.t.Helper()
	r.await("the tier has changed", func(s tiered.Stats) bool { return s.UsingRedis == inUse })
}

func TestContract(t *testing.T) {
	for tier, percent := range map[string]int64{"redis": 0, "sql": 100} {
		t.Run(tier, func(t *testing.T) {
			storetest.Mail(t, func(t *testing.T, clock clockwork.Clock, _ int64) store.Mail {
				r := newRigAt(t, servicetest.Redis(t), clock.(*clockwork.FakeClock))
				r.localPercent.Store(percent)
				r.restart()
				return r.Mail
			})
		})
	}
}

func TestPlainMailLeavesSQLAlone(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r, 1, 2)
	r.service.Do("SCRIPT", "FLUSH")
	r.put(r, 3)
	r.await("the mail is counted", func(s tiered.Stats) bool { return s.InRedis.Messages == 3 && s.InRedis.Bytes > 0 })
	r.expect(r, 1, 2, 3)
	r.must(r.remove(1, 2, 3))
	if r.expect(r); r.sql.commits.Load() != 0 {
		t.Errorf("%d SQL commits", r.sql.commits.Load())
	}
}

func TestOrderAcrossTiersAndPages(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r, 1, 2, 3, 4, -5, 6)
	r.put(r, 7, 8, 9)
	r.put(r.sql, 10, 11, 12, 13)
	r.put(r, 14)
	r.expect(r.fast, 1, 2, 3, 4, 7, 8, 9, 14)
	next := store.Seq(1)
	for more := true; more; {
		seqs, page := r.front(r, 800)
		for _, seq := range seqs {
			if seq != next {
				t.Fatalf("got %v where %d is next", seqs, next)
			}
			next++
		}
		r.must(r.remove(seqs...))
		more = page.More
	}
	if next != 15 {
		t.Errorf("the queue ended before %d", next)
	}
}

func TestMailArrivingBetweenTheReadsIsNotOvertaken(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.sql.beforeFetch = func() { r.put(r, 1, -2) }
	r.expect(r, 1, 2)
}

func TestRedisOutages(t *testing.T) {
	service := servicetest.Redis(t)
	service.Stop()
	r := newRig(t, service)
	r.put(r, 1)
	if !r.expect(r, 1).Partial || r.Healthy() {
		t.Fatal("the outage does not show")
	}
	service.Start()
	r.awaitRedis(true)
	r.put(r, 2, 3)
	r.expect(r.fast, 2, 3)

	service.Kill()
	r.put(r, 4) // before the probe has noticed
	r.awaitRedis(false)
	r.put(r, 5)
	r.expect(r, 1, 4, 5)
	if has, err := r.HasNotifiable(t.Context(), bob); !has || err != nil {
		t.Errorf("notifiable: %v, %v", has, err)
	}
	r.must(r.remove(5))
	if r.remove(2) == nil {
		t.Error("claimed to have removed a letter from a dead Redis")
	}
	service.Start()
	r.awaitRedis(true)
	r.put(r, 6)
	if r.expect(r, 1, 2, 3, 4, 6).Partial || !r.Healthy() {
		t.Error("the outage still shows")
	}
}

func TestHungRedis(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.service.Freeze()
	r.clock.Advance(time.Second)
	r.put(r, 1)
	r.expect(r.sql, 1)
	r.service.Thaw()
	r.awaitRedis(true)
	r.expect(r, 1)
}

func TestSQLOutage(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r, 1, -2)
	r.must(r.sql.Close())
	r.put(r, 3)
	if !r.expect(r, 1, 3).Partial {
		t.Error("the page is not partial")
	}
	r.must(r.remove(1, 3))
	r.service.Kill()
	if _, err := r.Fetch(t.Context(), []store.Query{{Recipient: bob}}); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("without any tier: %v", err)
	}
}

func TestLetterInBothTiers(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r, 1, 2)
	r.service.Do("CONFIG", "SET", "maxmemory", "1")
	r.put(r.sql, 2)
	r.restart()
	r.put(r, 1)
	r.expect(r.sql, 1, 2)

	r.must(r.remove(1)) // known from writing it
	r.expect(r, 2)
	r.must(r.remove(2)) // known from reading it
	r.expect(r.fast)
	r.expect(r.sql)
}

func TestRedisMemoryPressure(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r, 1)
	r.service.Do("SET", "ballast", strings.Repeat("x", 14<<20))
	r.service.Do("CONFIG", "SET", "maxmemory", "17mb")
	r.awaitRedis(false)
	r.put(r, 2)
	r.service.Do("DEL", "ballast")
	r.awaitRedis(true)
	r.put(r, 3)
	r.expect(r.sql, 2)
	r.expect(r, 1, 2, 3)
}

func TestLocalMemoryHasHysteresis(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	for _, step := range []struct {
		percent int64
		redis   bool
	}{{79, true}, {80, false}, {75, false}, {71, true}, {75, true}} {
		r.localPercent.Store(step.percent)
		r.await("memory is sampled", func(s tiered.Stats) bool { return s.MemoryUsed == float64(step.percent)/100 })
		if r.Stats().UsingRedis != step.redis {
			t.Fatalf("wrong tier at %d%%", step.percent)
		}
	}
}

// flood offers n letters from alice to bob, as address changes them, and returns the first refusal.
func (r *rig) flood(mail store.Mail, first store.Seq, n int, size int64, address func(i int, l *store.Letter)) (stored int, refusal error) {
	r.t.Helper()
	letters := make([]store.Letter, n)
	for i := range letters {
		letters[i] = store.Letter{
			Recipient: bob, Sender: alice, Payer: alice, Seq: first + store.Seq(i),
			Expires: r.clock.Now().Add(proto.Hold).Unix(), Envelope: proto.Text("hi"), Size: size,
		}
		address(int(first)+i, &letters[i])
	}
	refusals, err := mail.Commit(r.t.Context(), letters, nil)
	r.must(err)
	for i := range letters {
		if refusal = cmp.Or(refusal, refusals[i]); refusals[i] == nil {
			stored++
		}
	}
	return stored, refusal
}

func TestQuotasCountBothTiers(t *testing.T) {
	const mb = 1 << 20
	for name, c := range map[string]struct {
		limit   int
		size    int64
		address func(int, *store.Letter)
		want    error
	}{
		"a share's messages": {1000, 2, func(int, *store.Letter) {}, store.ErrShareFull},
		"a share's bytes":    {64, mb, func(int, *store.Letter) {}, store.ErrShareFull},
		"a queue":            {128, mb, func(i int, l *store.Letter) { l.Sender[1] = byte(i % 4) }, store.ErrQueueFull},
		"a sender":           {256, mb, func(i int, l *store.Letter) { l.Recipient[1] = byte(i % 16) }, store.ErrSenderFull},
	} {
		for first, percent := range map[string]int64{"Redis": 100, "SQL": 0} {
			t.Run(name+", first in "+first, func(t *testing.T) {
				r := newRig(t, servicetest.Redis(t))
				r.localPercent.Store(100 - percent)
				r.restart()
				before, _ := r.flood(r, 1, c.limit*3/4, c.size, c.address)
				r.localPercent.Store(percent)
				r.awaitRedis(percent == 0)
				if after, refusal := r.flood(r, 10_000, c.limit, c.size, c.address); before+after != c.limit || !errors.Is(refusal, c.want) {
					t.Fatalf("%d and %d letters were stored, and then: %v", before, after, refusal)
				}
				if stored, err := r.flood(r, 20_000, 1, 2, func(_ int, l *store.Letter) { l.Sender, l.Payer = bob, bob }); stored != 1 {
					t.Fatalf("a friend is locked out: %v", err)
				}
			})
		}
	}
}

func TestQuotasCountBothTiersWithinOneCommit(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	stored, refusal := r.flood(r, 0, 1200, 2, func(i int, l *store.Letter) {
		if l.Seq++; i >= 600 {
			l.Body = store.BodyID{1} // which Redis does not take
		}
	})
	if stored != 1000 || !errors.Is(refusal, store.ErrShareFull) {
		t.Fatalf("%d letters were stored, and then: %v", stored, refusal)
	}
}
