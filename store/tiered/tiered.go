// Package tiered makes one store.Mail of Redis and SQL.
//
// Plain messages go to Redis. Nukes, claims and shared bodies go to SQL, and so does all mail while
// Redis is unreachable or memory is short. Letters never move: a page is merged from both tiers.
//
// Each tier applies the quotas to what it holds plus what the other held a moment before, and a
// letter that one refuses is not offered to the other. While a tier is unreachable its mail is not
// counted. The relay's limit holds for the sum if each tier's MaxStorage leaves out what the other
// holds; Stats tells what Redis held at most a second ago.
//
// A write that Redis leaves unanswered is repeated in SQL, so a letter may be in both tiers. It is
// returned once and removed from both. Only a copy that this process has neither written nor read
// can be missed by a removal, and is then delivered once more.
package tiered

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
)

// Options names the tiers, which the caller closes after the Mail.
type Options struct {
	Fast    *redis.Store
	Durable store.Tier
	// ThresholdPercent is the use of memory from which new mail goes to SQL; with 0, all does.
	// Mail returns to Redis below nine tenths of it.
	ThresholdPercent int
	// LocalMemory returns the share of this machine's memory that is in use. The default reads the
	// host and the process's cgroups, and takes the tightest.
	LocalMemory func() float64
	Clock       clockwork.Clock
	Log         *slog.Logger
}

// Mail is store.Mail over both tiers. It is safe for concurrent use.
type Mail struct {
	fast    *redis.Store
	durable store.Tier

	// inFast covers what this process has sent to Redis or read from it. inDurable covers the plain
	// messages that it has sent to SQL, or read from both tiers.
	inFast, inDurable marks

	sample  atomic.Pointer[sample]
	stop    context.CancelFunc
	stopped chan struct{}
}

// New takes a first sample of memory, and goes on sampling until Close.
func New(o Options) *Mail {
	if o.Clock == nil {
		o.Clock = clockwork.NewRealClock()
	}
	if o.LocalMemory == nil {
		o.LocalMemory = localMemory
	}
	o.Log = cmp.Or(o.Log, slog.Default())
	ctx, stop := context.WithCancel(context.Background())
	m := &Mail{fast: o.Fast, durable: o.Durable, stop: stop, stopped: make(chan struct{})}
	m.sample.Store(new(sample))
	m.takeSample(ctx, o)
	go m.keepSampling(ctx, o, o.Clock.NewTicker(sampleEvery))
	return m
}

// Close stops the sampling.
func (m *Mail) Close() {
	m.stop()
	<-m.stopped
}

// Healthy tells whether both tiers answer.
func (m *Mail) Healthy() bool { return m.fast.Healthy() && m.durable.Healthy() }

// HasNotifiable answers from the tiers that can be reached, and fails only if none can.
func (m *Mail) HasNotifiable(ctx context.Context, recipient proto.ID) (bool, error) {
	has, fastErr := m.fast.HasNotifiable(ctx, recipient)
	if has {
		return true, nil
	}
	has, err := m.durable.HasNotifiable(ctx, recipient)
	if err != nil && fastErr != nil {
		return false, errors.Join(fastErr, err)
	}
	return has, nil
}

// Stats is the state of the tiers, for metrics.
type Stats struct {
	// UsingRedis tells whether new plain messages go to Redis.
	UsingRedis bool
	// MemoryUsed is the tightest share of memory in use, from 0 to 1.
	MemoryUsed float64
	// InRedis is the mail of all nodes, as of the last sample that Redis answered.
	InRedis store.Usage
}

// Stats does not block.
func (m *Mail) Stats() Stats {
	last := m.sample.Load()
	return Stats{UsingRedis: m.usingFast(), MemoryUsed: last.used(), InRedis: last.waiting}
}

func (m *Mail) usingFast() bool { return m.fast.Healthy() && !m.sample.Load().short }
