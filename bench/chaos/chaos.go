//go:build linux

// Package chaos runs a crowd of phones through a relay while it injects faults, and checks what they
// saw against the delivery rules. The seed fixes the faults and the users' choices, but not the timing.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"wiltkey-relay/bench/chaos/crowd"
	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
)

// Options describe a run.
type Options struct {
	stage.Options
	Seed                           uint64
	Messages, Faults, Users, Nodes int
	// Only names the kinds of fault to inject; none means all.
	Only []string
	// Pace stretches or shortens every fault.
	Pace float64
	// Patience is how long the calm at the end waits for missing mail.
	Patience time.Duration
}

// Result is what a run found.
type Result struct {
	Seed    uint64         `json:"seed"`
	Nodes   int            `json:"nodes"`
	Faults  map[string]int `json:"faults"`
	Seconds float64        `json:"seconds"`
	history.Verdict
}

func (r Result) String() string {
	return fmt.Sprintf("seed %d, %d nodes, %.0f s; faults: %s\n%s",
		r.Seed, r.Nodes, r.Seconds, strings.Trim(strings.TrimPrefix(fmt.Sprint(r.Faults), "map"), "[]"), r.Verdict)
}

// Main is the chaos subcommand.
func Main(ctx context.Context, args []string) error {
	var o Options
	flags := o.Flags("chaos")
	flags.Uint64Var(&o.Seed, "seed", 1, "what the faults and the users' choices are drawn from")
	flags.IntVar(&o.Messages, "messages", 60_000, "messages to send; a broadcast is one")
	flags.IntVar(&o.Faults, "faults", 24, "faults to inject")
	flags.IntVar(&o.Users, "users", 200, "users")
	flags.IntVar(&o.Nodes, "nodes", 1, "relays; more than one need redis-server, postgres and minio on PATH")
	flags.Float64Var(&o.Pace, "pace", 1, "multiply the length of every fault by this")
	flags.DurationVar(&o.Patience, "patience", 15*time.Second, "how long to wait for missing mail at the end")
	flags.Func("only", "inject only these `kinds`, with commas between: "+strings.Join(names(catalogue(true)), ", "), func(list string) error {
		o.Only = strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " "))
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("chaos takes only flags, not %q", flags.Arg(0))
	}
	result, err := Run(ctx, o)
	if err != nil {
		return err
	}
	if err := o.Print(result); err != nil || result.Total() == 0 {
		return err
	}
	return fmt.Errorf("%d breaches of the delivery rules with seed %d", result.Total(), o.Seed)
}

// Run injects the faults and checks the history. An error means that the run could not be finished.
func Run(ctx context.Context, o Options) (Result, error) {
	if o.Messages < 1 || o.Faults < 0 || o.Users < 2 || o.Nodes < 1 || o.Pace < 0.01 {
		return Result{}, errors.New("chaos needs at least 1 message, 0 faults, 2 users, 1 node and a pace of 0.01")
	}
	faults, err := plan(o)
	if err != nil {
		return Result{}, err
	}
	w, err := newWorld(ctx, o)
	if err != nil {
		return Result{}, err
	}
	defer w.close()

	var length time.Duration
	for _, f := range faults {
		length += f.length
	}
	w.crowd, err = crowd.Gather(ctx, crowd.Options{
		Seed: o.Seed, Users: o.Users, Nodes: w.nodes,
		Rate: float64(o.Messages) / max(length, time.Second).Seconds(), FileEvery: min(o.Messages/20+1, 2000),
	})
	if err != nil {
		return Result{}, err
	}
	err = w.endure(ctx, o, faults, length)
	record := w.crowd.Disperse()
	if err != nil {
		return Result{}, fmt.Errorf("seed %d, at %.1fs: %w", o.Seed, w.crowd.Now().Seconds(), err)
	}
	result := Result{Seed: o.Seed, Nodes: o.Nodes, Faults: map[string]int{}, Seconds: w.crowd.Now().Seconds(), Verdict: history.Check(record)}
	for _, f := range faults {
		result.Faults[f.name]++
	}
	return result, nil
}

// endure injects one fault after the other, each under its share of the messages, and then drains.
func (w *world) endure(ctx context.Context, o Options, faults []fault, length time.Duration) error {
	var elapsed time.Duration
	share := func(d time.Duration) int { return int(float64(o.Messages) * min(float64(d)/float64(length), 1)) }
	for i, f := range faults {
		// The phones are let ahead a little, so that they are still sending when the next fault comes.
		w.crowd.Allow(share(elapsed + f.length + faults[min(i+1, len(faults)-1)].length/2))
		sent, err := w.awaitSent(ctx, share(elapsed+f.length/10))
		if err != nil {
			return err
		}
		o.Sayf("%6.1fs  %8d sent  fault %d of %d: %s", w.crowd.Now().Seconds(), sent, i+1, len(faults), f.name)
		if err := f.inject(ctx, w, f); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		elapsed += f.length
	}
	w.crowd.Allow(o.Messages)
	if _, err := w.awaitSent(ctx, o.Messages); err != nil {
		return err
	}
	o.Sayf("%6.1fs  %8d sent  draining", w.crowd.Now().Seconds(), o.Messages)
	return errors.Join(w.crowd.Drain(ctx, o.Patience), w.checkNodes())
}

// stallLimit is how long no phone at all may be able to send.
const stallLimit = time.Minute

func (w *world) awaitSent(ctx context.Context, want int) (int, error) {
	for before, moved := 0, time.Now(); ; {
		sent, err := w.crowd.Sent()
		if err = errors.Join(err, w.checkNodes(), ctx.Err()); err != nil || sent >= want {
			return sent, err
		}
		if sent > before {
			before, moved = sent, time.Now()
		} else if time.Since(moved) > stallLimit {
			return sent, fmt.Errorf("nobody has been able to send for %s", stallLimit)
		}
		stage.Sleep(ctx, 20*time.Millisecond)
	}
}
