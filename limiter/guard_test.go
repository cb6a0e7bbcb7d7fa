package limiter

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
)

func TestRequestsPerMinute(t *testing.T) {
	ctx, clock := t.Context(), clockwork.NewFakeClock()
	guard := NewGuard(NewMemory(clock), 60)
	request := func() bool { ok, _ := guard.Request(ctx, Address{1}); return ok }
	if won := winners(request); won != 60 {
		t.Errorf("%d requests passed", won)
	}
	clock.Advance(20500 * time.Millisecond)
	_, wait := guard.Request(ctx, Address{1})
	if ok, _ := guard.Request(ctx, Address{2}); !ok || wait != 40*time.Second {
		t.Errorf("another address passes: %v; the wait is %v", ok, wait)
	}
	if clock.Advance(wait); !request() {
		t.Error("refused after the wait")
	}
}

func TestBans(t *testing.T) {
	const m = time.Minute
	ctx, clock := t.Context(), clockwork.NewFakeClock()
	guard := NewGuard(NewMemory(clock), 60)
	for i, step := range []struct{ wait, ban time.Duration }{
		{0, 0}, {0, 0}, {0, 5 * m}, {6 * m, 30 * m}, {53 * m, 30 * m},
		{m, 29 * m}, {0, 29 * m}, {0, 29 * m}, // a new hour's third failure shortens no ban
		{60 * m, 0},
	} {
		clock.Advance(step.wait)
		guard.Fail(ctx, Address{1})
		if left := guard.Banned(ctx, Address{1}); left != step.ban || guard.Banned(ctx, Address{2}) != 0 {
			t.Fatalf("failure %d: banned for %v, want %v", i+1, left, step.ban)
		}
	}
}

func TestAllowanceUnderConcurrentUse(t *testing.T) {
	const s = time.Second
	clock := clockwork.NewFakeClockAt(time.Unix(1_800_000_014, 0))
	memory, files := NewMemory(clock), Allowance{Burst: 20, Every: 15 * s}
	for _, step := range []struct {
		wait time.Duration
		want int32
	}{{0, 20}, {14 * s, 0}, {s, 1}, {50 * s, 3}, {10 * s, 1}, {time.Hour, 20}} {
		clock.Advance(step.wait)
		if won := winners(func() bool { return files.Take(t.Context(), memory, "files:a", clock.Now()) }); won != step.want {
			t.Fatalf("%d passed after %v, want %d", won, step.wait, step.want)
		}
	}
	if !files.Take(t.Context(), memory, "files:b", clock.Now()) {
		t.Error("another key was refused")
	}
}
