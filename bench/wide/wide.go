//go:build linux

// Package wide times every frame type and endpoint at a small and a large size, so that a slow corner
// stands out. Each case has a fresh relay and a fixed amount of work, and every answer is checked.
package wide

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/stage"
)

// Options describe a run.
type Options struct {
	stage.Options
	// Cores is how many the relay gets.
	Cores int
	// Cases are the beginnings of the names to run; none means all.
	Cases []string

	// shrink lets a test cut the cases down.
	shrink func(shape) shape
}

// Row is one timed step of a case.
type Row struct {
	Case string `json:"case"`
	Step string `json:"step"`
	// Ops counts messages, deliveries or requests. One call, whose latency is taken, may hold many.
	Ops int `json:"ops"`
	// CPU is the relay's, in µs.
	CPU      float64 `json:"cpu_us_per_op,omitzero"`
	CPUPerKB float64 `json:"cpu_us_per_kb,omitzero"`
	// Latencies are in ms, and include the time that a call waits for the load's one core.
	Median float64 `json:"median_ms,omitzero"`
	Worst  float64 `json:"worst_ms,omitzero"`
}

// Result is what a run found.
type Result []Row

func (r Result) String() string {
	const layout = "%-24s %-14s %8v %11s %9s %10s %9s\n"
	var text strings.Builder
	fmt.Fprintf(&text, layout, "case", "step", "ops", "CPU µs/op", "µs/KB", "median ms", "worst ms")
	figure := func(x float64) string {
		if x == 0 {
			return "–"
		}
		return fmt.Sprintf("%.2f", x)
	}
	for _, row := range r {
		fmt.Fprintf(&text, layout, row.Case, row.Step, row.Ops, figure(row.CPU), figure(row.CPUPerKB), figure(row.Median), figure(row.Worst))
	}
	return text.String()
}

// Main is the wide subcommand.
func Main(ctx context.Context, args []string) (err error) {
	var o Options
	flags := o.Flags("wide")
	flags.IntVar(&o.Cores, "cores", 1, "how many cores the relay gets")
	if o.Cases, err = stage.ParseNames(flags, args); err != nil {
		return err
	}
	result, err := Run(ctx, o)
	if len(result) == 0 {
		return err
	}
	return errors.Join(err, o.Print(result))
}

// Run times the cases, and leaves this process on one core. A case that fails does not stop the others.
func Run(ctx context.Context, o Options) (result Result, failed error) {
	chosen, err := choose(o.Cases)
	if err != nil {
		return nil, err
	}
	cores, err := proc.Cores()
	if err != nil {
		return nil, err
	}
	if o.Cores < 1 || o.Cores > len(cores) {
		return nil, fmt.Errorf("-cores must be from 1 to %d", len(cores))
	}
	s, err := stage.Open(ctx, o.Options)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	for i, c := range chosen {
		if o.shrink != nil {
			c.shape = o.shrink(c.shape)
		}
		began := time.Now()
		t := &trial{corner: c, stage: s, folder: fmt.Sprint("case-", i), relayCores: cores[:o.Cores], loadCore: cores[len(cores)-1]}
		if err := t.play(ctx); err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", c.name, err))
		}
		if result = append(result, t.rows...); ctx.Err() != nil {
			break
		}
		o.Sayf("%s took %.1f s", c.name, time.Since(began).Seconds())
	}
	return result, failed
}

func choose(prefixes []string) ([]corner, error) {
	var names []string
	for _, c := range corners {
		names = append(names, c.name)
	}
	for _, prefix := range prefixes {
		if !slices.ContainsFunc(names, func(name string) bool { return startsWithAny(name, prefix) }) {
			return nil, fmt.Errorf("no case starts with %q; the cases are %s", prefix, strings.Join(names, " "))
		}
	}
	return slices.DeleteFunc(slices.Clone(corners), func(c corner) bool {
		return len(prefixes) > 0 && !startsWithAny(c.name, prefixes...)
	}), nil
}

func startsWithAny(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(name), strings.ToLower(prefix)) })
}
