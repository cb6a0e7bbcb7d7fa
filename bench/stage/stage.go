//go:build linux

// Package stage builds the relay and runs it on loopback, for the harnesses that put it under strain.
package stage

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Options are what every harness can be told.
type Options struct {
	// Relay is a binary to run; without one, the checkout is built.
	Relay string
	// Dir is where the scratch folder is made.
	Dir string
	// Keep leaves the scratch folder, with its data and logs, behind.
	Keep bool
	JSON bool
	// Progress takes lines for whoever is watching.
	Progress io.Writer
}

// Flags returns a subcommand's flags, with those for o among them.
func (o *Options) Flags(name string) *flag.FlagSet {
	o.Progress = os.Stderr
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.StringVar(&o.Relay, "relay", "", "run this `binary` instead of building the checkout")
	flags.StringVar(&o.Dir, "dir", "", "keep the relay's data under this `folder` (default: the user's cache)")
	flags.BoolVar(&o.Keep, "keep", false, "leave the relay's data and logs behind")
	flags.BoolVar(&o.JSON, "json", false, "print the result as JSON")
	return flags
}

// ParseNames parses flags that may stand before, between and after names, and returns the names.
func ParseNames(flags *flag.FlagSet, args []string) (names []string, err error) {
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return names, err
		}
		names, args = append(names, strings.ToLower(flags.Arg(0))), flags.Args()[1:]
	}
}

// Sayf reports progress.
func (o *Options) Sayf(format string, args ...any) { fmt.Fprintf(o.Progress, format+"\n", args...) }

// Print writes a result to standard output, as text or as JSON.
func (o *Options) Print(result fmt.Stringer) error {
	if o.JSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err := fmt.Print(result)
	return err
}

// Stage is a relay binary and a scratch folder. It never changes.
type Stage struct {
	Options
	scratch string
}

// Open makes the scratch folder, and builds the relay unless one was named.
func Open(ctx context.Context, o Options) (*Stage, error) {
	scratch, err := Scratch(o.Dir)
	if err != nil {
		return nil, err
	}
	s := &Stage{Options: o, scratch: scratch}
	if o.Relay != "" {
		s.Relay, err = filepath.Abs(o.Relay)
	} else {
		o.Sayf("building the relay")
		s.Relay = filepath.Join(s.scratch, "wiltkey-relay")
		err = Build(ctx, s.Relay)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Cache is the bench's folder in the user's cache. The temporary folder is often in memory.
func Cache() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "wiltkey-bench"), err
}

// Scratch makes a new folder under parent, or under Cache if that is empty, and returns its absolute path.
func Scratch(parent string) (_ string, err error) {
	if parent == "" {
		parent, err = Cache()
	} else {
		parent, err = filepath.Abs(parent)
	}
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "run-")
}

// Close deletes the scratch folder, unless it is to be kept.
func (s *Stage) Close() {
	if s.Keep {
		s.Sayf("data and logs are in %s", s.scratch)
		return
	}
	_ = os.RemoveAll(s.scratch)
}

// Build compiles the relay into a file, with further flags for go build.
func Build(ctx context.Context, binary string, flags ...string) error {
	return Go(ctx, nil, slices.Concat([]string{"build", "-o", binary}, flags, []string{"wiltkey-relay"})...)
}

// Go runs the go command without cgo, and with further variables.
func Go(ctx context.Context, env []string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"CGO_ENABLED=0"}, env)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return nil
}
