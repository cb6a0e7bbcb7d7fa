package router

import (
	"errors"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"wiltkey-relay/store"
)

// reasons are the refusals that senders are told of, by the names that Stats gives them. The first
// stands for every other error. Their places are their codes, so new ones go last.
var reasons = [...]reason{
	{"store_unavailable", store.ErrUnavailable},
	{"blocked", ErrBlocked},
	{"busy", ErrBusy},
	{"share_full", store.ErrShareFull},
	{"queue_full", store.ErrQueueFull},
	{"sender_full", store.ErrSenderFull},
	{"storage_full", store.ErrStorageFull},
	{"file_gone", store.ErrNotFound},
}

type reason struct {
	name string
	err  error
}

// Live deliveries are counted by their time in the relay: bucket i is those under
// FirstLatencyBound<<i, and the last is all the rest.
const (
	LatencyBuckets    = 14
	FirstLatencyBound = 128 * time.Microsecond
)

// shardCounts are guarded by their shard.
type shardCounts struct {
	sockets, queued, typing int64
	latency                 [LatencyBuckets]int64
	latencyMicros           int64
}

func (c *shardCounts) deliveredLive(micros int64) {
	micros = max(micros, 0)
	c.latency[min(bits.Len64(uint64(micros/FirstLatencyBound.Microseconds())), LatencyBuckets-1)]++
	c.latencyMicros += micros
}

type journalCounts struct {
	stored, commits, storeErrors, stranded atomic.Int64
	congested                              atomic.Int32 // lanes
	refused                                [len(reasons)]atomic.Int64
}

// countRefusal is the way of every refusal. It returns the reason without the store's details.
func (r *Router) countRefusal(err error) error {
	code := RefusalCode(err)
	r.refused[code].Add(1)
	return Refusal(code)
}

// RefusalCode is how a refusal travels between nodes.
func RefusalCode(err error) uint8 {
	if i := slices.IndexFunc(reasons[:], func(known reason) bool { return errors.Is(err, known.err) }); i >= 0 {
		return uint8(i)
	}
	return 0
}

// Refusal undoes RefusalCode.
func Refusal(code uint8) error {
	if int(code) >= len(reasons) {
		code = 0
	}
	return reasons[code].err
}

// Stats are a router's counts since it started, and its present load.
type Stats struct {
	Users, Sockets int64
	// Live and Queued count messages written to a socket, straight from the sender or from the store.
	Live, Queued, Typing         int64
	Stored, Commits, StoreErrors int64
	// Stranded is the accepted messages that wait in memory for the store to take them.
	Stranded     int64
	Refused      map[string]int64
	Latency      [LatencyBuckets]int64
	LatencyTotal time.Duration
}

// Stats returns the current counts.
func (r *Router) Stats() Stats {
	stats := Stats{
		Stored: r.stored.Load(), Commits: r.commits.Load(), StoreErrors: r.storeErrors.Load(),
		Stranded: r.stranded.Load(), Refused: map[string]int64{},
	}
	for i, known := range reasons {
		stats.Refused[known.name] = r.refused[i].Load()
	}
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		counts, users := s.counts, len(s.users)
		s.mu.Unlock()
		stats.Users += int64(users)
		stats.Sockets += counts.sockets
		stats.Queued += counts.queued
		stats.Typing += counts.typing
		stats.LatencyTotal += time.Duration(counts.latencyMicros) * time.Microsecond
		for bucket, n := range counts.latency {
			stats.Latency[bucket] += n
			stats.Live += n
		}
	}
	return stats
}
