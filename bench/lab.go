//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"
	"golang.org/x/sys/unix"

	"wiltkey-relay/bench/proc"
)

const natsVersion = "v2.15.3"

// lab is what all runs share: programs, cores and a scratch folder. One goroutine uses it.
type lab struct {
	*options
	cache, scratch string
	allCores       []int // the load has the last
	relayPath      string
	natsPath       string
}

func newLab(o *options) (*lab, error) {
	cores, err := proc.Cores()
	if err != nil {
		return nil, err
	}
	if need := max(2, o.cores); len(cores) < need {
		return nil, fmt.Errorf("%d cores are needed, and %d can be used", need, len(cores))
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, cache: filepath.Join(cache, "wiltkey-bench"), allCores: cores}
	parent := l.cache
	if o.dir != "" {
		if parent, err = filepath.Abs(o.dir); err != nil {
			return nil, err
		}
	}
	var disk unix.Statfs_t
	if err := errors.Join(os.MkdirAll(parent, 0o700), unix.Statfs(parent, &disk)); err != nil {
		return nil, err
	}
	if disk.Type == unix.TMPFS_MAGIC {
		return nil, fmt.Errorf("%s is in memory, where storing costs nothing: name a folder on a disk with -dir", parent)
	}
	l.scratch, err = os.MkdirTemp(parent, "run-")
	return l, err
}

func (l *lab) close() { _ = os.RemoveAll(l.scratch) }

func (l *lab) buildRelay(ctx context.Context) (err error) {
	switch {
	case l.target != "" || l.relayPath != "":
		return nil
	case l.relay != "":
		l.relayPath, err = filepath.Abs(l.relay)
		return err
	}
	progress("building the relay\n")
	l.relayPath = filepath.Join(l.scratch, "wiltkey-relay")
	return goTool(ctx, nil, "build", "-o", l.relayPath, "wiltkey-relay")
}

func (l *lab) installNATS(ctx context.Context) error {
	folder := filepath.Join(l.cache, "nats-"+natsVersion)
	l.natsPath = filepath.Join(folder, "nats-server")
	if _, err := os.Stat(l.natsPath); err == nil {
		return nil
	}
	progress("installing nats-server %s into %s\n", natsVersion, folder)
	return goTool(ctx, []string{"GOBIN=" + folder}, "install", "github.com/nats-io/nats-server/v2@"+natsVersion)
}

func goTool(ctx context.Context, env []string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env, cmd.Stderr = append(append(os.Environ(), "CGO_ENABLED=0"), env...), os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("go %s: %w", strings.Join(args, " "), err)
	}
	return nil
}

// becomeLoad confines this process to the load's core, and keeps its collector out of the way.
func (l *lab) becomeLoad() error {
	debug.SetGCPercent(400)
	return proc.PinSelf(l.allCores[len(l.allCores)-1])
}

// describe says in one line what the figures were measured on.
func (l *lab) describe() string {
	machine := runtime.GOARCH
	if infos, _ := cpu.Info(); len(infos) > 0 {
		machine = infos[0].ModelName
	}
	text := fmt.Sprintf("%s, %s, NATS %s; %d-byte envelopes", machine, runtime.Version(), natsVersion, l.size)
	if l.escapes {
		text += " of escapes"
	}
	if l.cores > 1 {
		text += fmt.Sprintf("; relay on %d cores", l.cores)
	}
	return text + fmt.Sprintf("; medians of %d", l.rounds)
}
