package redis_test

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/servicetest/local"
	"wiltkey-relay/store/storetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := servicetest.RedisWith(t, start, local.RedisOptions{})
			storetest.Mail(t, func(t *testing.T, clock clockwork.Clock, maxStorage int64) store.Mail {
				s := open(t, service, redis.Options{Clock: clock, MaxStorage: func() int64 { return maxStorage }})
				client, _ := s.Client()
				for _, master := range client.Nodes() {
					must(t, master.Do(t.Context(), master.B().Flushall().Build()).Error())
				}
				return s
			})
		})
	}
}

func TestStorageLimitCountsWhatIsStored(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.Store = open(t, r.service, redis.Options{Clock: r.clock, MaxStorage: func() int64 { return 10 * 512 }})
	letters := r.letters(1, 2, 1, 11)
	for i := range letters {
		letters[i].Size = 43 // as if all of the envelope were escapes
	}
	if refusals := r.Put(t.Context(), letters); refusals[9] != nil || !errors.Is(refusals[10], store.ErrStorageFull) {
		t.Fatal(refusals)
	}
	r.expectWaiting(10)
}

// TestQueueAgreesWithAModel mixes order, expiry, repeats and removals, with Seqs that no float holds.
func TestQueueAgreesWithAModel(t *testing.T) {
	r, ctx := newRig(t, servicetest.Redis(t)), t.Context()
	seqs := rapid.Map(rapid.IntRange(0, 40), func(n int) store.Seq { return math.MaxInt64 - store.Seq(n*85) })
	rapid.Check(t, func(t *rapid.T) {
		r.service.Do("FLUSHALL")
		model := map[store.Seq]store.Letter{}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				var letters []store.Letter
				for _, seq := range rapid.SliceOfN(seqs, 1, 10).Draw(t, "seqs") {
					letter := r.letters(rapid.IntRange(1, 3).Draw(t, "from"), 0, seq, 1)[0]
					letter.Expires += 900 * rapid.Int64Range(-4, 1).Draw(t, "hold")
					letter.ContentType = []byte(rapid.SampledFrom([]string{"receipt", "receipt", "text"}).Draw(t, "type"))
					letters = append(letters, letter)
					if _, there := model[seq]; !there && letter.Expires > r.clock.Now().Unix() {
						model[seq] = letter
					}
				}
				if err := errors.Join(r.Put(ctx, letters)...); err != nil {
					t.Fatal(err)
				}
			},
			"remove": func(t *rapid.T) {
				removal := store.Removal{Recipient: user(0), Seqs: rapid.SliceOfDistinct(seqs, rapid.ID).Draw(t, "seqs")}
				want := len(model) - len(removal.Seqs)
				maps.DeleteFunc(model, func(seq store.Seq, _ store.Letter) bool { return slices.Contains(removal.Seqs, seq) })
				if foundAll, err := r.Remove(ctx, []store.Removal{removal}); err != nil || foundAll[0] != (len(model) == want) {
					t.Fatal(foundAll, err)
				}
			},
			"wait": func(*rapid.T) {
				r.clock.Advance(900 * time.Second)
				maps.DeleteFunc(model, func(_ store.Seq, l store.Letter) bool { return l.Expires <= r.clock.Now().Unix() })
			},
			"fetch": func(t *rapid.T) {
				query := store.Query{Recipient: user(0), MaxBytes: rapid.IntRange(0, 9000).Draw(t, "max"), Skip: rapid.SliceOfN(seqs, 0, 3).Draw(t, "skip")}
				slices.Sort(query.Skip)
				var want []store.Seq
				room, more, notifiable := query.MaxBytes, false, false
				for _, seq := range slices.Sorted(maps.Keys(model)) {
					letter := model[seq]
					notifiable = notifiable || letter.Notifiable()
					if slices.Contains(query.Skip, seq) {
						continue
					}
					room -= letter.Weight()
					if more = room < 0 && len(want) > 0; !more {
						want = append(want, seq)
					}
				}
				pages, err := r.Fetch(ctx, []store.Query{query})
				if err != nil || !slices.Equal(seqsOf(pages[0].Letters), want) || pages[0].More != more {
					t.Fatalf("got %v, %v; want %v, more %v", pages, err, want, more)
				}
				if has, err := r.HasNotifiable(ctx, user(0)); err != nil || has != notifiable {
					t.Fatalf("notifiable: %v, %v", has, err)
				}
				if waiting, err := r.Waiting(ctx); err != nil || waiting.Messages != int64(len(model)) {
					t.Fatalf("%v waiting, want %d; %v", waiting, len(model), err)
				}
			},
		})
	})
}

func TestNodesShareOneQuota(t *testing.T) {
	t.Parallel()
	service := servicetest.RedisCluster(t)
	var stored atomic.Int64
	var group sync.WaitGroup
	var r *rig
	for node := range 4 {
		own := newRig(t, service)
		r = own
		group.Go(func() {
			for i := range 50 {
				stored.Add(int64(own.put(own.letters(1, 2, store.Seq(1+(i*4+node)*7), 7))))
			}
		})
	}
	if group.Wait(); stored.Load() != 1000 {
		t.Fatalf("stored %d letters in one share", stored.Load())
	}
	r.expectWaiting(1000)
}

func TestRepeatAtTheLimitChangesNothing(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	letters := r.letters(1, 2, 1, 1001)
	for range 2 {
		if refusals := r.Put(t.Context(), letters); errors.Join(refusals[:1000]...) != nil || !errors.Is(refusals[1000], store.ErrShareFull) {
			t.Fatal(errors.Join(refusals...))
		}
		r.expectWaiting(1000)
	}
}

func TestLeakedCountsHeal(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	heavy := func(to int) []store.Letter {
		letters := r.letters(1, to, 1, 1)
		letters[0].Size = 60 << 20
		return letters
	}
	for to := range 4 {
		r.put(heavy(to))
	}
	// Charges without letters are what a crash between the two leaves.
	r.service.Do("EVAL", "redis.call('DEL', unpack(redis.call('KEYS', 'wk:mail1:{*')))  return 1", "0")
	if refusal := r.Put(t.Context(), heavy(5))[0]; !errors.Is(refusal, store.ErrSenderFull) {
		t.Fatal(refusal)
	}
	r.clock.Advance(time.Hour)
	r.expectWaiting(0)
	must(t, r.Put(t.Context(), heavy(5))[0])
}

func TestNothingIsLeftBehind(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	first, second := r.letters(1, 2, 1, 3), r.letters(3, 2, 4, 1)
	r.put(first)
	r.put(second)
	keys := strings.Fields(strings.Trim(r.service.Do("KEYS", "*"), "[]"))
	for _, key := range keys {
		if ttl, _ := strconv.Atoi(r.service.Do("TTL", key)); !strings.HasPrefix(key, "wk:") || ttl < 3500 || ttl > 3600 {
			t.Errorf("%s lasts %d s", key, ttl)
		}
	}
	remove := func(letters []store.Letter) {
		_, err := r.Remove(t.Context(), []store.Removal{{Recipient: user(2), Seqs: seqsOf(letters)}})
		must(t, err)
	}
	remove(first)
	queue := "wk:mail1:{" + user(2).String() + "}"
	if got := r.service.Do("DBSIZE") + r.service.Do("HLEN", queue+":totals") + r.service.Do("ZCARD", queue+":due"); got != "521" {
		t.Errorf("keys, totals and spans number %s: the first sender left a trace", got)
	}
	remove(second)
	if left := r.service.Do("KEYS", "*"); left != "[]" {
		t.Errorf("left %s", left)
	}
}

func TestFullRedisRefusesAndStillDelivers(t *testing.T) {
	r := newRig(t, servicetest.Redis(t))
	r.put(r.letters(1, 2, 1, 2))
	r.service.Do("CONFIG", "SET", "maxmemory", "1")
	refusals, err := r.Commit(t.Context(), r.letters(1, 2, 3, 1), []store.Removal{{Recipient: user(2), Seqs: []store.Seq{1}}})
	if must(t, err); !errors.Is(refusals[0], store.ErrUnavailable) {
		t.Fatal(refusals)
	}
	r.expectQueue(2, 2)
	r.expectWaiting(1)
	must(t, r.Check(t.Context()))
}

// BenchmarkOffline stores, fetches and removes letters, and reports Redis's own CPU for each.
func BenchmarkOffline(b *testing.B) {
	const recipients = 100
	for _, shape := range []struct{ perCommit, perQueue int }{{5, 100}, {20, 100}, {5, 800}} {
		b.Run(strconv.Itoa(shape.perCommit)+"_of_"+strconv.Itoa(shape.perQueue), func(b *testing.B) {
			r := newRig(b, servicetest.Redis(b))
			before := redisCPU(r.service)
			for b.Loop() {
				for seq := 1; seq <= shape.perQueue; seq += shape.perCommit {
					var letters []store.Letter
					for to := range recipients {
						letters = append(letters, r.letters(to+1, to, store.Seq(seq), shape.perCommit)...)
					}
					must(b, errors.Join(r.Put(b.Context(), letters)...))
				}
				for to := range recipients {
					r.drain(user(to))
				}
			}
			messages := float64(b.N * recipients * shape.perQueue)
			b.ReportMetric((redisCPU(r.service)-before)*1e6/messages, "redis-µs/message")
			b.ReportMetric(float64(b.Elapsed().Microseconds())/messages, "µs/message")
		})
	}
}

func (r *rig) drain(recipient proto.ID) {
	for more := true; more; {
		pages, err := r.Fetch(r.t.Context(), []store.Query{{Recipient: recipient, MaxBytes: 256 << 10}})
		must(r.t, err)
		_, err = r.Remove(r.t.Context(), []store.Removal{{Recipient: recipient, Seqs: seqsOf(pages[0].Letters)}})
		must(r.t, err)
		more = pages[0].More
	}
}

func redisCPU(service *servicetest.Service) (seconds float64) {
	for line := range strings.Lines(service.Do("INFO", "cpu")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name == "used_cpu_sys" || name == "used_cpu_user" {
			part, _ := strconv.ParseFloat(value, 64)
			seconds += part
		}
	}
	return seconds
}
