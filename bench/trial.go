//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"time"

	"wiltkey-relay/bench/load"
	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/report"
	"wiltkey-relay/bench/wire"
)

const (
	// loginsAtOnce is how many users log in together where the logins are not what is measured.
	loginsAtOnce = 128
	// heldShare is the part of its rate that a run must reach.
	heldShare = 0.97
	// minSampled is ten ticks of the kernel's clock. From fewer, the system's share would be a guess.
	minSampled = 100 * time.Millisecond

	kilobyte = 1 << 10
	megabyte = 1 << 20
)

// trial is one run of a workload on a fresh server. A failure sticks in the engine, and makes the
// later steps return at once, so a workload reads straight through. One goroutine uses it.
type trial struct {
	*lab
	ctx      context.Context
	workload workload
	peer     peer

	folder    string
	endpoint  load.Endpoint
	far       load.Endpoint   // of a second relay or node
	processes []*proc.Process // all that count as the server; none for a target without -pid
	services  services
	admin     netip.AddrPort // of the relay, if the bench has started one
	engine    *load.Engine
	result    report.Run
}

func (l *lab) try(ctx context.Context, w workload, p peer) report.Run {
	t := &trial{lab: l, ctx: ctx, workload: w, peer: p}
	if err := t.run(); err != nil {
		return report.Run{Error: err.Error()}
	}
	return t.result
}

func (t *trial) run() (err error) {
	if t.folder, err = os.MkdirTemp(t.scratch, "server-"); err != nil {
		return err
	}
	defer os.RemoveAll(t.folder)
	if t.engine, err = load.New(t.ctx, t.peer.dialect, wire.Envelope(t.size, t.escapes)); err != nil {
		return err
	}
	defer func() {
		t.engine.Close()
		for _, p := range t.processes {
			p.Kill()
			if log := p.Log(); err != nil && t.ctx.Err() == nil && log != "" {
				err = fmt.Errorf("%w\nThe server's log ends:\n%s", err, log)
			}
		}
		err = errors.Join(err, t.services.close())
	}()
	if t.peer.name == relayPeer {
		t.services.foreign = t.counted
	}
	start := t.peer.start
	if t.workload.start != nil {
		start = t.workload.start
	}
	if err := start(t); err != nil {
		return err
	}
	runtime.GC() // now, so that earlier runs' garbage is not collected in the middle of this one
	t.workload.run(t)
	return t.engine.Err()
}

func (t *trial) users(n int) []*load.User { return t.engine.Users(n, t.endpoint) }

// enrol gives users their tokens or consumers, and leaves them away.
func (t *trial) enrol(users []*load.User) {
	t.engine.Join(users, loginsAtOnce)
	t.engine.Leave(users)
}

func (t *trial) usage() proc.Usage {
	usage, err := proc.Total(t.processes...)
	t.engine.Fail(err)
	usage, err = t.services.addTo(usage)
	t.engine.Fail(err)
	return usage
}

// measure warms the server up under the pace that is set, and runs for the measured time. It
// returns what the server used, and by how much count rose, which should be perSecond a second,
// in steps of the given size.
func (t *trial) measure(count func() int, perSecond float64, step int) (used proc.Usage, counted int, rate float64) {
	e := t.engine
	e.Run(t.peer.warmUp)
	e.Latencies = make(load.Durations, 0, int(perSecond*(t.seconds+1)))
	e.Logins = nil
	defer t.profile()()
	before, first, start := t.usage(), count(), time.Now()
	e.Run(t.measuredTime())
	counted = count() - first
	seconds := time.Since(start).Seconds()
	t.result.Behind = float64(counted+step) < heldShare*perSecond*seconds
	if counted == 0 {
		e.Fail(errors.New("nothing was completed in the measured time"))
	}
	return t.usage().Since(before), counted, float64(counted) / seconds
}

func (t *trial) record(name, unit string, value float64) {
	t.result.Figures = append(t.result.Figures, report.Figure{Name: name, Unit: unit, Value: value})
}

// recordUse records a figure that needs the server's processes, if they are known.
func (t *trial) recordUse(name, unit string, value float64) {
	if len(t.processes) > 0 {
		t.record(name, unit, value)
	}
}

func (t *trial) recordCPU(name string, used proc.Usage, count int) {
	t.recordUse(name, "µs", used.CPU.Seconds()*1e6/float64(count))
	if used.Services > 0 {
		t.recordUse("in services", "µs", used.Services.Seconds()*1e6/float64(count))
	}
	if sampled := used.User + used.System; sampled >= minSampled {
		t.recordUse("system", "%", 100*float64(used.System)/float64(sampled))
	}
}

func (t *trial) recordLatency(prefix string, sample load.Durations) {
	if len(sample) == 0 {
		t.engine.Fail(errors.New("no latency was sampled: raise -scale or -seconds"))
		return
	}
	t.record(prefix+"p99", "ms", sample.Quantile(0.99).Seconds()*1e3)
	t.record(prefix+"p50", "ms", sample.Quantile(0.50).Seconds()*1e3)
}
