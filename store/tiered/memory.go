package tiered

import (
	"context"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/shirou/gopsutil/v4/mem"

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

// localMemory counts page cache as free, since the kernel gives it up on demand.
func localMemory() float64 {
	used := cgroupMemory(os.DirFS("/"))
	if host, err := mem.VirtualMemory(); err == nil && host.Total > 0 {
		used = max(used, 1-float64(host.Available)/float64(host.Total))
	}
	return used
}

// cgroupFiles names the files of one version of the memory controller.
type cgroupFiles struct{ mount, limit, usage, statPrefix string }

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""}
)

// cgroupMemory returns the share in use of the tightest limit on the process's cgroup or above it.
// A limit is compared with the usage at its own level, which no library reports. In a container the
// lower levels may be hidden, and the mount is then the container's own cgroup.
func cgroupMemory(root fs.FS) (tightest float64) {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		files := cgroupV2
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			files = cgroupV1
		} else if controllers != "" {
			continue
		}
		for group = path.Join("/", group); ; group = path.Dir(group) {
			if tightest = max(tightest, files.used(root, group)); group == "/" {
				break
			}
		}
	}
	return tightest
}

func (f cgroupFiles) used(root fs.FS, group string) float64 {
	words := func(name string) []string {
		content, _ := fs.ReadFile(root, path.Join(f.mount, group, name))
		return strings.Fields(string(content))
	}
	limit := numberAt(words(f.limit), 0)
	if limit == 0 {
		return 0
	}
	used, stat := numberAt(words(f.usage), 0), words("memory.stat")
	for _, cache := range []string{"active_file", "inactive_file"} {
		used -= numberAt(stat, slices.Index(stat, f.statPrefix+cache)+1)
	}
	return used / limit
}

// numberAt is 0 for a word that is missing or no number, such as the limit "max".
func numberAt(words []string, i int) (number float64) {
	if i < len(words) {
		number, _ = strconv.ParseFloat(words[i], 64)
	}
	return number
}
