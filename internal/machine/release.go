package machine

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	lookEvery = time.Second
	// A burst is over when less than quietBytes were allocated since the last look.
	quietBytes = 512 << 10
	// worthReleasing is the least growth, beside a tenth of all memory, that pays for a collection.
	worthReleasing = 2 << 20
)

// ReleaseMemory gives the memory of each burst back to the system, until ctx ends. Go would take
// minutes, because steady chat allocates nothing and so never starts a collection.
func ReleaseMemory(ctx context.Context) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	read := func() (allocated, held uint64) {
		metrics.Read(samples)
		return samples[0].Value.Uint64(), samples[1].Value.Uint64() - samples[2].Value.Uint64()
	}
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	var before, settled uint64
	for owed := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		allocated, held := read()
		quiet := allocated-before < quietBytes
		before = allocated
		if held > settled+settled/10+worthReleasing {
			owed = 2 // a pool lets go of its buffers in the second collection
		}
		if quiet && owed > 0 {
			owed--
			debug.FreeOSMemory()
			before, settled = read()
		}
	}
}
