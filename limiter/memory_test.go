package limiter

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"
)

func TestMemoryMatchesAPlainMap(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		type count struct {
			value int64
			left  time.Duration
		}
		clock := clockwork.NewFakeClock()
		memory, model := NewMemory(clock), map[string]count{}
		keys := rapid.SampledFrom([]string{"", "a", "a:", "a:1", "a:2", "b:1", ":1"})
		spans := rapid.SampledFrom([]time.Duration{time.Second, 29 * time.Second, time.Minute, time.Hour})
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				key, delta, ttl := keys.Draw(t, "key"), rapid.Int64Range(-2, 2).Draw(t, "delta"), spans.Draw(t, "ttl")
				want, there := model[key]
				if !there {
					want.left = ttl
				}
				want.value += delta
				model[key] = want
				if value, left := memory.Add(ctx, key, delta, ttl); (count{value, left}) != want {
					t.Fatalf("Add gave %d, %v, want %v", value, left, want)
				}
			},
			"set": func(t *rapid.T) {
				key, ttl := keys.Draw(t, "key"), spans.Draw(t, "ttl")
				memory.Set(ctx, key, 7, ttl)
				model[key] = count{7, ttl}
			},
			"take": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				if got := memory.Take(ctx, key); got != model[key].value {
					t.Fatalf("Take gave %d, want %v", got, model[key])
				}
				delete(model, key)
			},
			"wait": func(t *rapid.T) {
				span := spans.Draw(t, "span")
				clock.Advance(span)
				for key, c := range model {
					if model[key] = (count{c.value, c.left - span}); c.left <= span {
						delete(model, key)
					}
				}
			},
			"get": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				if value, left := memory.Get(ctx, key); (count{value, left}) != model[key] {
					t.Fatalf("Get gave %d, %v, want %v", value, left, model[key])
				}
			},
		})
	})
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodsAreBoundedAndSpareOtherKinds(t *testing.T) {
	ctx, clock := t.Context(), clockwork.NewFakeClock()
	memory, before := NewMemory(clock), heap()
	for i := range 1000 {
		memory.Set(ctx, "ban:"+strconv.Itoa(i), 1, time.Minute)
	}
	for _, kind := range []string{"rate:", "challenge:", "fail:", "unnamed"} {
		for i := range 2 * MaxCounts {
			memory.Add(ctx, kind+strconv.Itoa(i), 1, time.Hour)
		}
		if grown := heap() - before; grown > 5<<20 {
			t.Errorf("a flood of %q holds %d bytes", kind, grown)
		}
	}
	for i := range 1000 {
		if count, _ := memory.Get(ctx, "ban:"+strconv.Itoa(i)); count != 1 {
			t.Fatalf("ban %d is gone", i)
		}
	}
	clock.Advance(time.Hour)
	memory.Get(ctx, "rate:0")
	if grown := heap() - before; grown > 100<<10 {
		t.Errorf("%d bytes are held after everything expired", grown)
	}
	runtime.KeepAlive(memory)
}

func TestKindsAreBounded(t *testing.T) {
	memory := NewMemory(clockwork.NewFakeClock())
	for round := range int64(2) {
		for i := range 1000 {
			if count, _ := memory.Add(t.Context(), strconv.Itoa(i)+":x", 1, time.Hour); count != round+1 {
				t.Fatalf("kind %d counts %d in round %d", i, count, round)
			}
		}
	}
	if len(memory.kinds) > maxKinds+1 {
		t.Errorf("%d tables", len(memory.kinds))
	}
}

// winners runs try 100 times at once, and counts its successes.
func winners(try func() bool) int32 {
	var won atomic.Int32
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			if try() {
				won.Add(1)
			}
		})
	}
	all.Wait()
	return won.Load()
}

func TestOneCallerTakesACount(t *testing.T) {
	memory := NewMemory(clockwork.NewFakeClock())
	memory.Set(t.Context(), "challenge:1", 1, time.Minute)
	if won := winners(func() bool { return memory.Take(t.Context(), "challenge:1") == 1 }); won != 1 {
		t.Errorf("%d callers got it", won)
	}
}
