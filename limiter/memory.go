package limiter

import (
	"context"
	"hash/maphash"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// MaxCounts is how many counts a Memory holds. They take under 5 MB, whatever their keys.
const MaxCounts = 50_000

const (
	maxKinds       = 32 // further kinds share one table
	sweepEvery     = 30 * time.Second
	evictionSample = 8
)

// Memory is a Counter for one process, safe for concurrent use. It grows on demand, and its calls
// sweep out what has expired.
//
// The text before a key's first colon is its kind. A full Memory drops a count of the kind that has
// the most, so a flood of requests or challenges displaces its own counts and no ban or daily cap.
type Memory struct {
	clock clockwork.Clock
	start time.Time
	seed  maphash.Seed

	mu        sync.Mutex
	kinds     map[string]*table
	size      int
	nextSweep time.Duration
}

// table holds one kind's counts, under hashes of their keys that outsiders cannot predict.
type table struct {
	entries map[uint64]entry
	removed int // since entries was made
}

type entry struct {
	count   int64
	expires time.Duration // since the Memory's start
}

// place is where a key's count belongs, and the time of the call that looked it up.
type place struct {
	table *table
	hash  uint64
	now   time.Duration
}

// NewMemory returns an empty Memory.
func NewMemory(clock clockwork.Clock) *Memory {
	return &Memory{clock: clock, start: clock.Now(), seed: maphash.MakeSeed(), kinds: map[string]*table{}}
}

// Add implements Counter.
func (m *Memory) Add(_ context.Context, key string, delta int64, ttl time.Duration) (int64, time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.locateLocked(key)
	e, live := at.live()
	if !live {
		e.expires = at.now + ttl
	}
	e.count += delta
	m.putLocked(at, e)
	return e.count, e.expires - at.now
}

// Get implements Counter.
func (m *Memory) Get(_ context.Context, key string) (int64, time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.locateLocked(key)
	if e, live := at.live(); live {
		return e.count, e.expires - at.now
	}
	return 0, 0
}

// Set implements Counter.
func (m *Memory) Set(_ context.Context, key string, count int64, ttl time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.locateLocked(key)
	m.putLocked(at, entry{count, at.now + ttl})
}

// Take implements Counter.
func (m *Memory) Take(_ context.Context, key string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.locateLocked(key)
	e, live := at.live()
	if live {
		m.removeLocked(at.table, at.hash)
		at.table.compact()
	}
	return e.count
}

func (m *Memory) locateLocked(key string) place {
	now := m.clock.Since(m.start)
	if now >= m.nextSweep {
		m.sweepLocked(now)
	}
	kind, _, named := strings.Cut(key, ":")
	if !named || m.kinds[kind] == nil && len(m.kinds) >= maxKinds {
		kind = ""
	}
	t := m.kinds[kind]
	if t == nil {
		t = &table{entries: map[uint64]entry{}}
		m.kinds[strings.Clone(kind)] = t
	}
	return place{t, maphash.String(m.seed, key), now}
}

func (p place) live() (entry, bool) {
	if e := p.table.entries[p.hash]; e.expires > p.now {
		return e, true
	}
	return entry{}, false
}

func (m *Memory) putLocked(at place, e entry) {
	if _, there := at.table.entries[at.hash]; !there {
		if m.size == MaxCounts {
			m.evictLocked()
		}
		m.size++
	}
	at.table.entries[at.hash] = e
}

// evictLocked drops, of a few counts of the largest kind, the one that is nearest its end.
func (m *Memory) evictLocked() {
	var largest *table
	for _, t := range m.kinds {
		if largest == nil || len(t.entries) > len(largest.entries) {
			largest = t
		}
	}
	victim, soonest, seen := uint64(0), time.Duration(math.MaxInt64), 0
	for hash, e := range largest.entries {
		if e.expires <= soonest {
			victim, soonest = hash, e.expires
		}
		if seen++; seen == evictionSample {
			break
		}
	}
	m.removeLocked(largest, victim)
	largest.compact()
}

func (m *Memory) sweepLocked(now time.Duration) {
	m.nextSweep = now + sweepEvery
	for _, t := range m.kinds {
		for hash, e := range t.entries {
			if e.expires <= now {
				m.removeLocked(t, hash)
			}
		}
		t.compact()
	}
}

func (m *Memory) removeLocked(t *table, hash uint64) {
	delete(t.entries, hash)
	t.removed++
	m.size--
}

// compact copies a table that has lost many entries, because a Go map never shrinks.
func (t *table) compact() {
	if t.removed > len(t.entries)/2+evictionSample {
		fresh := make(map[uint64]entry, len(t.entries))
		maps.Copy(fresh, t.entries)
		*t = table{entries: fresh}
	}
}
