package admin

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"
)

// writeProcess uses the names that Prometheus's own clients give these readings.
func writeProcess(m *Metrics, started time.Time) {
	m.Gauge("process_start_time_seconds", "When the relay started, in Unix time.").Int(started.Unix())
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		m.Counter("process_cpu_seconds_total", "CPU time, user and system.").Float(time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds())
	}
	var size, resident int64
	statm, _ := os.ReadFile("/proc/self/statm") // Linux only
	if _, err := fmt.Sscan(string(statm), &size, &resident); err == nil {
		m.Gauge("process_resident_memory_bytes", "Resident memory.").Int(resident * int64(os.Getpagesize()))
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	m.Gauge("go_memstats_heap_alloc_bytes", "Memory in objects on the heap.").Int(int64(heap[0].Value.Uint64()))
	m.Gauge("go_goroutines", "Goroutines.").Int(int64(runtime.NumGoroutine()))
}
