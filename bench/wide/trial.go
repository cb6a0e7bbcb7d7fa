//go:build linux

package wide

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/stage"
)

const (
	// width is how many lanes run at once.
	width    = 64
	patience = 30 * time.Second
	// confirmWait outlasts the relay's delay before it pings for a confirmation.
	confirmWait = 300 * time.Millisecond
	// The relay is at rest when it uses under a twentieth of a core for restWindow.
	restWindow = 20 * time.Millisecond
)

// trial is one run of a case. Its first failure cancels ctx, after which the steps that remain do
// nothing. Lanes may open sockets at once; all else belongs to the case's goroutine.
type trial struct {
	corner
	stage      *stage.Stage
	folder     string
	node       *stage.Node
	database   string // once it has been filled
	relayCores []int
	loadCore   int

	ctx  context.Context
	fail context.CancelCauseFunc
	rows []Row

	mu     sync.Mutex
	phones []*phone
}

// step is calls to time.
type step struct {
	name        string
	lanes, each int
	ops         int // in one call; 1 if not given
	size        int // bytes in one op, where that varies
	// confirms adds the confirmation of the mail that was delivered.
	confirms bool
}

func (t *trial) play(ctx context.Context) error {
	t.node = t.stage.Node(t.folder, t.env...)
	t.ctx, t.fail = context.WithCancelCause(ctx)
	defer t.fail(nil)
	t.run(t)
	t.stop()
	t.node.Kill()
	if !t.stage.Keep {
		t.check(os.RemoveAll(t.node.DataDir()))
	}
	return context.Cause(t.ctx)
}

func (t *trial) check(err error) {
	if err != nil {
		t.fail(err)
	}
}

// start runs the relay on its cores, and moves the load to its own.
func (t *trial) start() {
	if t.ctx.Err() != nil {
		return
	}
	t.check(proc.OnCores(t.relayCores, func() error { return t.node.Start(t.ctx) }))
	t.check(proc.PinSelf(t.loadCore))
}

// stop shuts the relay down, if it runs, and returns all the CPU time that it has used.
func (t *trial) stop() time.Duration {
	for _, p := range t.phones {
		t.check(p.silent())
	}
	if t.hangUp(); t.node.Addr() == nil {
		return 0
	}
	usage, err := t.node.Stop(t.ctx)
	t.check(err)
	return usage.CPU
}

// together runs lanes side by side.
func (t *trial) together(lanes int, run func(lane int) error) {
	var group errgroup.Group
	group.SetLimit(width)
	for lane := range lanes {
		group.Go(func() error {
			if t.ctx.Err() == nil {
				t.check(run(lane))
			}
			return nil
		})
	}
	_ = group.Wait() // check has the failure
}

// rest waits until the relay has finished what it does behind its answers, and returns its CPU time.
func (t *trial) rest() (cpu time.Duration) {
	for deadline := time.Now().Add(patience); t.ctx.Err() == nil; stage.Sleep(t.ctx, restWindow) {
		usage, err := t.node.Usage()
		t.check(err)
		if usage.CPU-cpu < restWindow/20 {
			return usage.CPU
		}
		if cpu = usage.CPU; time.Now().After(deadline) {
			t.fail(errors.New("the relay does not come to rest"))
		}
	}
	return 0
}

// measure times a step.
func (t *trial) measure(s step, call func(lane, i int) error) {
	latencies := make([]time.Duration, s.lanes*s.each)
	before := t.rest()
	t.together(s.lanes, func(lane int) error {
		for i := range s.each {
			began := time.Now()
			if err := call(lane, i); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			latencies[lane*s.each+i] = time.Since(began)
		}
		return nil
	})
	if s.confirms {
		stage.Sleep(t.ctx, confirmWait)
	}
	t.record(s.name, len(latencies)*max(1, s.ops), s.size, t.rest()-before, latencies)
}

// measureStop times a shutdown, as a part of the ops that came before it.
func (t *trial) measureStop(name string, ops int) {
	before, began := t.rest(), time.Now()
	cpu := t.stop() - before
	t.record(name, ops, t.size, cpu, []time.Duration{time.Since(began)})
}

func (t *trial) record(name string, ops, size int, cpu time.Duration, latencies []time.Duration) {
	if t.ctx.Err() != nil {
		return
	}
	row := Row{Case: t.name, Step: name, Ops: ops, CPU: cpu.Seconds() * 1e6 / float64(ops)}
	if size >= kb {
		row.CPUPerKB = row.CPU * kb / float64(size)
	}
	if n := len(latencies); n > 0 {
		slices.Sort(latencies)
		row.Median, row.Worst = latencies[n/2].Seconds()*1e3, latencies[n-1].Seconds()*1e3
	}
	t.rows = append(t.rows, row)
}

// expect compares what came with what was due.
func expect[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %.100s, not %.100s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}
