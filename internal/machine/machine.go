// Package machine fits the relay to the cores, memory, descriptors and disk that it has.
package machine

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// Limits are what the process may use.
type Limits struct {
	Cores       int
	Memory      int64 // of the cgroup or the machine, whichever is less
	Descriptors int
}

// Read finds the limits. Go has already raised the descriptor limit as far as it may.
func Read() (Limits, error) {
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return Limits{}, fmt.Errorf("reading the descriptor limit: %w", err)
	}
	memory, err := memlimit.FromSystem()
	if err != nil {
		return Limits{}, fmt.Errorf("reading the size of memory: %w", err)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		memory = min(memory, limit)
	}
	return Limits{Cores: runtime.GOMAXPROCS(0), Memory: int64(memory), Descriptors: int(min(descriptors.Cur, math.MaxInt32))}, nil
}

// TuneRuntime sets Go's limits for the whole process.
func (l Limits) TuneRuntime() {
	// A busy loop keeps its processor, so the workers and the store need others.
	runtime.GOMAXPROCS(2*l.Cores + 1)
	if os.Getenv("GOMEMLIMIT") == "" {
		// The rest is for the kernel's share of each socket.
		debug.SetMemoryLimit(l.Memory / 2)
	}
}

// memoryPerSocket covers the kernel's share, ours, and what a socket may buffer outside the budget.
const memoryPerSocket = 14 << 10

// SocketsByDescriptors is how many sockets leave a reserve for the stores, spools and downloads.
func (l Limits) SocketsByDescriptors() int {
	return max(l.Descriptors-l.Descriptors/8-4*l.Cores-64, 1)
}

// Sockets is how many sockets both descriptors and memory allow.
func (l Limits) Sockets() int {
	return int(min(int64(l.SocketsByDescriptors()), l.Memory/memoryPerSocket))
}

// Budget is the memory for unconfirmed mail, partial messages and unsent output.
func (l Limits) Budget() int64 { return min(max(l.Memory/16, 8<<20), 1<<30) }
