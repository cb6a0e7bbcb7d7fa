//go:build linux

// Package siege checks that connected users go on chatting while others misuse a relay that has
// 256 MB of memory. The relay is one that it starts itself, on loopback.
package siege

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"wiltkey-relay/bench/stage"
)

const (
	memoryLimit = 256 << 20
	// musterLimit bounds the wait for all besiegers to arrive.
	musterLimit = time.Minute
)

// Options describe a run.
type Options struct {
	stage.Options
	// Names are the scenarios to run; none means all.
	Names []string
	// Scale multiplies the number of besiegers.
	Scale float64
	// Length is how long a siege lasts once all besiegers have arrived.
	Length time.Duration
}

// Result is the outcome of one scenario. Memory is in bytes.
type Result struct {
	Name string `json:"name"`
	// Limited tells whether the memory limit was in force. If not, the cgroup's figures are 0.
	Limited bool  `json:"limited"`
	PeakRSS int64 `json:"peak_rss"`
	// CgroupPeak includes the kernel's share and the page cache, which shrinks to fit.
	CgroupPeak int64 `json:"cgroup_peak"`
	// SocketPeak is the socket buffers, which version 1 of cgroups counts and limits by themselves.
	SocketPeak int64  `json:"socket_buffers_peak"`
	OOMKills   int64  `json:"oom_kills"`
	Chat       Chat   `json:"chat"`
	Load       Load   `json:"load"`
	Failure    string `json:"failure,omitzero"`
}

// Results are those of a run.
type Results []Result

func (results Results) String() string {
	var text, notes strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\t\tmost\tturned\tsent\tRSS\tcgroup\tbuffers\tOOM\tchat\t\t\t\t")
	fmt.Fprintln(table, "siege\tbesiegers\tsockets\taway\tMB\tMB\tMB\tMB\tkills\tsent\tlost\tp99\tslowest\t")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%s\t%s\t\n",
			r.Name, r.Load.Besiegers, r.Load.PeakSockets, r.Load.TurnedAway, r.Load.Bytes>>20, r.PeakRSS>>20, r.CgroupPeak>>20, r.SocketPeak>>20,
			r.OOMKills, r.Chat.Sent, r.Chat.Lost, r.Chat.P99.Round(100*time.Microsecond), r.Chat.Slowest.Round(time.Millisecond))
		if !r.Limited {
			fmt.Fprintf(&notes, "%s ran without a memory limit, so only its RSS is known\n", r.Name)
		}
		if r.Failure != "" {
			fmt.Fprintf(&notes, "%s FAILED: %s\n", r.Name, r.Failure)
		}
	}
	_ = table.Flush() // to memory
	return text.String() + notes.String()
}

// Main is the siege subcommand.
func Main(ctx context.Context, args []string) (err error) {
	var o Options
	flags := o.Flags("siege")
	flags.Float64Var(&o.Scale, "scale", 1, "multiply the number of besiegers by this")
	seconds := flags.Float64("seconds", 20, "how long each siege lasts once all besiegers have arrived")
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "usage: bench siege [flags] [scenario…]")
		for _, s := range scenarios {
			fmt.Fprintf(flags.Output(), "  %-9s %d %s\n", s.name, s.besiegers, s.about)
		}
		flags.PrintDefaults()
	}
	if o.Names, err = stage.ParseNames(flags, args); err != nil {
		return err
	}
	o.Length = time.Duration(*seconds * float64(time.Second))
	results, err := Run(ctx, o)
	if len(results) > 0 {
		err = errors.Join(err, o.Print(results))
	}
	if slices.ContainsFunc(results, func(r Result) bool { return r.Failure != "" }) {
		err = errors.Join(err, errors.New("the relay did not withstand every siege"))
	}
	return err
}

// Run lays each siege to a fresh relay. An error means that one could not be carried out.
func Run(ctx context.Context, o Options) (results Results, err error) {
	if o.Scale <= 0 || o.Length <= 0 {
		return nil, errors.New("the scale and the length of a siege must be above 0")
	}
	for _, name := range o.Names {
		if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
			return nil, fmt.Errorf("there is no siege %q: -h lists them", name)
		}
	}
	st, err := stage.Open(ctx, o.Options)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	for _, s := range scenarios {
		if len(o.Names) > 0 && !slices.Contains(o.Names, s.name) {
			continue
		}
		s.besiegers = max(1, int(float64(s.besiegers)*o.Scale))
		o.Sayf("%s: %d %s", s.name, s.besiegers, s.about)
		result, err := s.lay(ctx, st.Node(s.name), o)
		if err != nil {
			return results, fmt.Errorf("%s: %w", s.name, err)
		}
		results = append(results, result)
	}
	return results, nil
}

func (s scenario) lay(ctx context.Context, node *stage.Node, o Options) (r Result, err error) {
	group, refusal := newCgroup()
	if r.Name, r.Limited = s.name, refusal == nil; r.Limited {
		node.Cgroup = group.procs()
		defer func() { err = errors.Join(err, group.remove()) }()
	} else {
		o.Sayf("no memory limit could be set, so peak RSS stands in for it: %v", refusal)
	}
	defer node.Kill()
	if err := node.Start(ctx); err != nil {
		return r, err
	}
	circle, err := startChat(ctx, node)
	if err != nil {
		return r, err
	}

	siege, lift := context.WithCancel(ctx)
	swarm := unleash(siege, node, s.besiegers, s.part)
	measure := func() error {
		usage, died := node.Usage()
		if r.PeakRSS = max(r.PeakRSS, usage.PeakRSS); r.Limited {
			group.measure(&r)
		}
		return died
	}
	watch := func(limit time.Duration, done func() bool) {
		for end := time.Now().Add(limit); time.Now().Before(end) && !done() && measure() == nil; {
			if !stage.Sleep(ctx, 100*time.Millisecond) {
				return
			}
		}
	}
	mustered := func() bool { return swarm.ready.Load() == int64(s.besiegers) }
	watch(musterLimit, mustered)
	watch(o.Length, func() bool { return false })
	r.Chat = circle.finish()
	died, complete := measure(), mustered()
	lift()
	swarm.running.Wait()
	r.Load = swarm.load
	r.Failure = s.judge(r, died, complete)
	return r, ctx.Err()
}

// judge says why a siege counts as failed, if it does.
func (s scenario) judge(r Result, died error, mustered bool) string {
	switch {
	case died != nil:
		return died.Error()
	case r.Chat.stopped():
		return fmt.Sprintf("chat stopped: %+v", r.Chat)
	case r.PeakRSS > memoryLimit:
		return "the relay needed more than 256 MB"
	case s.welcome && r.Load.TurnedAway > 0:
		return "users were turned away: " + r.Load.LastRefusal
	case !mustered || r.Load.Opened == 0 && r.Load.Bytes == 0:
		return "the besiegers did not all get to the relay, so this shows nothing: " + r.Load.LastRefusal
	}
	return ""
}
