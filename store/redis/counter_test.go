package redis_test

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"wiltkey-relay/limiter"
	"wiltkey-relay/store/servicetest"
)

func TestCounterIsSharedAndAtomic(t *testing.T) {
	service, ctx := servicetest.Redis(t), t.Context()
	var nodes [2]limiter.Counter
	for i := range nodes {
		r := newRig(t, service)
		nodes[i] = r.Counter(limiter.NewMemory(r.clock))
	}
	nodes[0].Add(ctx, "sum", 1, time.Minute)
	nodes[0].Set(ctx, "once", 7, time.Minute)
	var taken atomic.Int64
	var group sync.WaitGroup
	for i := range 50 {
		group.Go(func() {
			nodes[i%2].Add(ctx, "sum", 2, time.Hour)
			taken.Add(nodes[i%2].Take(ctx, "once"))
		})
	}
	group.Wait()
	if count, left := nodes[1].Get(ctx, "sum"); count != 101 || left <= 0 || left > time.Minute || taken.Load() != 7 {
		t.Errorf("count %d, left %v, taken %d", count, left, taken.Load())
	}
	if count, _ := nodes[0].Add(ctx, "wide", math.MaxInt64-1, time.Minute); count != math.MaxInt64-1 {
		t.Errorf("a wide count became %d", count)
	}
	nodes[0].Add(ctx, "brief", 1, time.Millisecond)
	servicetest.Eventually(t, "the count has lapsed", func() bool {
		count, left := nodes[1].Get(ctx, "brief")
		return count == 0 && left == 0
	})
}

func TestCounterFallsBackAndReturns(t *testing.T) {
	r, ctx := newRig(t, servicetest.Redis(t)), t.Context()
	counter := r.Counter(limiter.NewMemory(r.clock))
	r.service.Kill()
	counter.Set(ctx, "ban", 1, time.Hour)
	counter.Set(ctx, "challenge", 5, time.Hour)
	counter.Add(ctx, "rate", 1, time.Hour)
	if count, _ := counter.Add(ctx, "rate", 1, time.Hour); count != 2 {
		t.Errorf("counted %d in the outage", count)
	}
	r.awaitHealth(false)
	r.service.Start()
	r.awaitHealth(true)
	if ban, _ := counter.Get(ctx, "ban"); ban != 1 || counter.Take(ctx, "challenge") != 5 || counter.Take(ctx, "challenge") != 0 {
		t.Error("what was set in the outage is not found exactly once")
	}
	counter.Add(ctx, "later", 3, time.Hour)
	if got := r.service.Do("GET", "wk:count:later"); got != "3" {
		t.Errorf("Redis has %q", got)
	}
}
