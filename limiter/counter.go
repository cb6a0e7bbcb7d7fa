// Package limiter decides how much a client may do: token buckets, counted windows, bans, and the
// client's address behind proxies.
package limiter

import (
	"context"
	"time"
)

// Counter keeps counts that vanish after a while. Its methods may block and are safe for
// concurrent use. They never fail: a counter that loses its server counts in memory meanwhile.
type Counter interface {
	// Add adds delta atomically, and returns the new count and how long it has left. A count that
	// was not there starts from 0 and lasts for ttl; adding to one does not prolong it.
	Add(ctx context.Context, key string, delta int64, ttl time.Duration) (count int64, left time.Duration)
	// Get returns a count and how long it has left, or zeros.
	Get(ctx context.Context, key string) (count int64, left time.Duration)
	// Set replaces a count and its lifetime.
	Set(ctx context.Context, key string, count int64, ttl time.Duration)
	// Take deletes a count and returns it. Of concurrent callers, one gets it and the rest get 0.
	Take(ctx context.Context, key string) int64
}
