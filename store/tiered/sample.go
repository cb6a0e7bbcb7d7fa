package tiered

import (
	"context"
	"math"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
)

const (
	sampleEvery = time.Second
	// relief is the part of the threshold below which mail returns to Redis.
	relief = 0.9
)

// sample is never changed once it is published.
type sample struct {
	local, redis float64 // shares of memory in use
	short        bool
	waiting      store.Usage
}

func (s *sample) used() float64 { return max(s.local, s.redis) }

func (m *Mail) keepSampling(ctx context.Context, o Options, ticker clockwork.Ticker) {
	defer close(m.stopped)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
			m.takeSample(ctx, o)
		}
	}
}

// takeSample keeps the last readings of a Redis that does not answer.
func (m *Mail) takeSample(ctx context.Context, o Options) {
	next := *m.sample.Load()
	next.local = o.LocalMemory()
	if used, err := m.fast.MemoryUsed(ctx); err == nil {
		next.redis = used
	}
	if waiting, err := m.fast.Waiting(ctx); err == nil {
		next.waiting = waiting
	}
	threshold := float64(o.ThresholdPercent) / 100
	switch {
	case !next.short && next.used() >= threshold:
		next.short = true
		o.Log.Warn("memory is at HIGH_RAM_THRESHOLD_PERCENT: new mail goes to SQL",
			"local_percent", math.Round(100*next.local), "redis_percent", math.Round(100*next.redis))
	case next.short && next.used() < threshold*relief:
		next.short = false
		o.Log.Info("memory is free again: new mail goes to Redis")
	}
	m.sample.Store(&next)
}
