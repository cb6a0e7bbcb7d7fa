package limiter

import (
	"context"
	"time"
)

const (
	failuresToBan = 3
	failureWindow = time.Hour
	firstBan      = 5 * time.Minute
	laterBan      = 30 * time.Minute
)

// Guard limits each address's requests, and bans those that keep failing checks. Its methods may
// block and are safe for concurrent use.
type Guard struct {
	counter   Counter
	perMinute int64
}

// NewGuard allows each address perMinute requests a minute.
func NewGuard(counter Counter, perMinute int) *Guard { return &Guard{counter, int64(perMinute)} }

// Request counts a request. If it is one too many, retryAfter is the wait, rounded up to seconds.
func (g *Guard) Request(ctx context.Context, from Address) (ok bool, retryAfter time.Duration) {
	count, left := g.counter.Add(ctx, from.Key("rate"), 1, time.Minute)
	if count <= g.perMinute {
		return true, 0
	}
	return false, max((left + time.Second - 1).Truncate(time.Second), time.Second)
}

// Fail counts a missing or wrong signature, proof of work or voucher. The third in an hour bans the
// address for 5 minutes, and each later one for 30.
func (g *Guard) Fail(ctx context.Context, from Address) {
	ctx = context.WithoutCancel(ctx) // hanging up does not undo a failure
	switch failures, _ := g.counter.Add(ctx, from.Key("fail"), 1, failureWindow); {
	case failures == failuresToBan:
		g.counter.Add(ctx, from.Key("ban"), 1, firstBan) // unlike Set, it cannot shorten a longer ban
	case failures > failuresToBan:
		g.counter.Set(ctx, from.Key("ban"), 1, laterBan)
	}
}

// Banned returns how long the address's ban has left, or 0.
func (g *Guard) Banned(ctx context.Context, from Address) (left time.Duration) {
	_, left = g.counter.Get(ctx, from.Key("ban"))
	return left
}
