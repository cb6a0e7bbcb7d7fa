//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/shirou/gopsutil/v4/cpu"
	"golang.org/x/sys/unix"

	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/stage"
)

const natsVersion = "v2.15.3"

// lab is what all runs share: programs, cores and a scratch folder. One goroutine uses it.
type lab struct {
	*options
	scratch   string
	allCores  []int // the load has the last
	relayPath string
	natsPath  string
}

func newLab(o *options) (*lab, error) {
	cores, err := proc.Cores()
	if err != nil {
		return nil, err
	}
	if need := max(2, o.cores); len(cores) < need {
		return nil, fmt.Errorf("%d cores are needed, and %d can be used", need, len(cores))
	}
	l := &lab{options: o, allCores: cores}
	if l.scratch, err = stage.Scratch(o.dir); err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err = unix.Statfs(l.scratch, &disk); err == nil && disk.Type == unix.TMPFS_MAGIC {
		err = fmt.Errorf("%s is in memory, where storing costs nothing: name a folder on a disk with -dir", filepath.Dir(l.scratch))
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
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
	return stage.Build(ctx, l.relayPath)
}

func (l *lab) installNATS(ctx context.Context) error {
	cache, err := stage.Cache()
	if err != nil {
		return err
	}
	folder := filepath.Join(cache, "nats-"+natsVersion)
	l.natsPath = filepath.Join(folder, "nats-server")
	if _, err := os.Stat(l.natsPath); err == nil {
		return nil
	}
	progress("installing nats-server %s into %s\n", natsVersion, folder)
	return stage.Go(ctx, []string{"GOBIN=" + folder}, "install", "github.com/nats-io/nats-server/v2@"+natsVersion)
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
