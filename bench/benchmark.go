//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"wiltkey-relay/bench/report"
)

// workload is one shape of use.
type workload struct {
	name     string
	shape    func(*options) string
	headline string   // the figure that peers are compared by
	peers    []string // those that run it
	// yardstick, if set, names the workload whose headline figure stands in for NATS here.
	yardstick string
	relayEnv  []string
	// onRequest tells that it runs only when it is named.
	onRequest bool
	// start, if set, replaces the peer's.
	start func(*trial) error
	run   func(*trial)
}

var workloads = []workload{
	chat.workload("chat"), busy.workload("busy"), burst.workload("burst"), group.workload("group"),
	idle, login, storm, restart, offline, files, bridge,
	offlineOn("redis", "Redis", startRedis), offlineOn("postgres", "Postgres", startPostgres), cluster, googleHangs,
}

// entry is one row of the report: a workload on a peer.
type entry struct {
	table    *report.Workload
	row      string
	workload workload
	peer     peer
}

func benchmark(args []string) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	results, entries := plan(o)
	if len(entries) == 0 {
		return errors.New("none of these peers runs these workloads")
	}
	ctx, stop := interruptible()
	defer stop()
	l, err := newLab(o)
	if err != nil {
		return err
	}
	defer l.close()
	for _, e := range entries {
		if e.peer.prepare != nil {
			if err := e.peer.prepare(l, ctx); err != nil {
				return err
			}
		}
	}
	if err := l.becomeLoad(); err != nil {
		return err
	}
	results.Setup = l.describe()
	var failed int
	for round := 1; round <= o.rounds; round++ {
		failed += l.runRound(ctx, round, entries)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err := publish(results, o); err != nil || failed == 0 {
		return err
	}
	return fmt.Errorf("failed runs: %d", failed)
}

func plan(o *options) (*report.Report, []entry) {
	results := &report.Report{}
	var entries []entry
	for _, w := range o.workloads {
		table := &report.Workload{Name: w.name, Shape: w.shape(o), Headline: w.headline}
		before := len(entries)
		for _, p := range o.peers {
			if w.start != nil && o.target != "" {
				break // a target is one relay
			}
			if slices.Contains(w.peers, p.name) {
				entries = append(entries, entry{table, p.name, w, p})
			} else if p.name == natsPeer && w.yardstick != "" {
				at := slices.IndexFunc(workloads, func(other workload) bool { return other.name == w.yardstick })
				entries = append(entries, entry{table, p.name + " in " + w.yardstick, workloads[at], p})
			}
		}
		if len(entries) > before {
			results.Workloads = append(results.Workloads, table)
		}
	}
	return results, entries
}

// runRound runs every entry once, and returns how many failed.
func (l *lab) runRound(ctx context.Context, round int, entries []entry) (failed int) {
	done := map[[2]string]report.Run{}
	for _, e := range entries {
		if ctx.Err() != nil {
			break
		}
		key := [2]string{e.workload.name, e.peer.name}
		run, known := done[key]
		if !known {
			progress("round %d/%d  %-16s %-17s ", round, l.rounds, e.workload.name, e.peer.name)
			start := time.Now()
			run = l.try(ctx, e.workload, e.peer)
			run.Round = round
			progress("%5.1f s  %s\n", time.Since(start).Seconds(), outcome(run))
			if run.Error != "" {
				failed++
			}
			done[key] = run
		}
		if e.workload.name != e.table.Name {
			run.Figures = slices.DeleteFunc(slices.Clone(run.Figures), func(f report.Figure) bool { return f.Name != e.table.Headline })
		}
		e.table.Add(e.row, run)
	}
	return failed
}

func outcome(run report.Run) string {
	if run.Error != "" {
		return "FAILED: " + run.Error
	}
	text := fmt.Sprint(run.Figures[0].Name, " ", run.Figures[0])
	if run.Behind {
		text += ", rate not held"
	}
	return text
}

func publish(results *report.Report, o *options) error {
	write := results.WriteTable
	if o.json {
		write = results.WriteJSON
	}
	if err := write(os.Stdout); err != nil || o.svg == "" {
		return err
	}
	var chart bytes.Buffer
	if err := results.WriteSVG(&chart); err != nil {
		return err
	}
	return os.WriteFile(o.svg, chart.Bytes(), 0o644)
}
