package importer

import (
	"errors"
	"fmt"
	"text/tabwriter"
	"time"
)

const (
	progressEvery = 2 * time.Second
	// maxNamed is how many bad rows of one kind are logged. The rest are only counted.
	maxNamed = 100
)

// badRow is a fault of one row, which stops no other. Its text holds none of the row's values.
type badRow struct{ error }

func bad(format string, args ...any) error { return badRow{fmt.Errorf(format, args...)} }

// tally counts the rows of one kind.
type tally struct {
	kind                        string
	added, before, skipped, bad int64
	explained                   bool // why rows are skipped
}

// report tells of an import's progress and result. It serves one goroutine.
type report struct {
	Options
	tallies      []*tally
	lastProgress time.Time
}

func (r *report) tally(kind string) *tally {
	for _, t := range r.tallies {
		if t.kind == kind {
			return t
		}
	}
	t := &tally{kind: kind}
	r.tallies = append(r.tallies, t)
	return t
}

// settle takes the outcome of a row, and returns an error that must end the import. where helps to
// find the row, without naming a user.
func (r *report) settle(t *tally, where string, err error) error {
	if now := r.Clock.Now(); now.Sub(r.lastProgress) >= progressEvery {
		r.lastProgress = now
		r.Log.Info("importing", "kind", t.kind, "done", t.added+t.before+t.skipped+t.bad)
	}
	if !errors.As(err, new(badRow)) {
		return err
	}
	if t.bad++; t.bad <= maxNamed {
		r.Log.Warn("a bad row is left out", "kind", t.kind, "where", where, "reason", err)
	}
	return nil
}

// finish prints the counts, of an import that stopped early too.
func (r *report) finish(stopped error) error {
	table := tabwriter.NewWriter(r.Out, 0, 0, 2, ' ', 0)
	switch {
	case len(r.tallies) == 0:
	case r.DryRun:
		fmt.Fprintln(table, "Dry run: nothing was written, and what an earlier run imported counts as new.")
		fallthrough
	default:
		fmt.Fprintln(table, "kind\tnew\timported before\tskipped\tbad")
	}
	var bad int64
	for _, t := range r.tallies {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", t.kind, t.added, t.before, t.skipped, t.bad)
		bad += t.bad
	}
	switch err := table.Flush(); {
	case stopped != nil:
		return fmt.Errorf("the import stopped, and can safely be run again: %w", stopped)
	case bad > 0:
		return fmt.Errorf("bad rows were left out: %d", bad)
	default:
		return err
	}
}
