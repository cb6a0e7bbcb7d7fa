//go:build linux

package siege

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroupFiles names the files of one version of the memory controller.
type cgroupFiles struct {
	limit, peak, current, events string
	// optional holds limits that only some kernels have.
	optional map[string]int64
	// socketPeak is where socket buffers are counted, if that is apart from the rest.
	socketPeak string
}

var (
	version1 = cgroupFiles{
		limit: "memory.limit_in_bytes", peak: "memory.max_usage_in_bytes", current: "memory.usage_in_bytes", events: "memory.oom_control",
		optional:   map[string]int64{"memory.memsw.limit_in_bytes": memoryLimit, "memory.kmem.tcp.limit_in_bytes": memoryLimit},
		socketPeak: "memory.kmem.tcp.max_usage_in_bytes",
	}
	version2 = cgroupFiles{
		limit: "memory.max", peak: "memory.peak", current: "memory.current", events: "memory.events",
		optional: map[string]int64{"memory.swap.max": 0},
	}
)

// cgroup is a memory cgroup that was made for one relay.
type cgroup struct {
	cgroupFiles
	dir string
}

// placeCgroup reads /proc/self/cgroup, and returns the folder in which to make a new one. That is our
// own, except that version 2 gives no controller to the children of a group that has processes.
func placeCgroup(membership string) (string, cgroupFiles, error) {
	unified := ""
	for line := range strings.Lines(membership) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			return filepath.Join(cgroupRoot, "memory", fields[2]), version1, nil
		case fields[1] == "":
			unified = filepath.Join(cgroupRoot, filepath.Dir(fields[2]))
		}
	}
	if unified == "" {
		return "", cgroupFiles{}, errors.New("this system has no memory cgroups")
	}
	return unified, version2, nil
}

func newCgroup() (*cgroup, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	parent, files, err := placeCgroup(string(membership))
	if err != nil {
		return nil, err
	}
	g := &cgroup{files, filepath.Join(parent, fmt.Sprint("wiltkey-siege-", os.Getpid()))}
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return nil, err
	}
	err = g.write(g.limit, memoryLimit)
	for name, value := range g.optional {
		if failed := g.write(name, value); !errors.Is(failed, fs.ErrNotExist) && !errors.Is(failed, errors.ErrUnsupported) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		return nil, errors.Join(err, g.remove())
	}
	return g, nil
}

func (g *cgroup) procs() string { return filepath.Join(g.dir, "cgroup.procs") }

func (g *cgroup) remove() error { return os.Remove(g.dir) }

func (g *cgroup) write(name string, value int64) error {
	file, err := os.OpenFile(filepath.Join(g.dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

// read returns the number behind a label in one of the group's files, or 0 if the kernel has no such figure.
func (g *cgroup) read(name, label string) int64 {
	text, _ := os.ReadFile(filepath.Join(g.dir, name))
	for line := range strings.Lines(string(text)) {
		if number, found := strings.CutPrefix(line, label); found {
			n, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
			return n
		}
	}
	return 0
}

func (g *cgroup) measure(r *Result) {
	r.CgroupPeak = max(r.CgroupPeak, g.read(g.peak, ""), g.read(g.current, ""))
	r.OOMKills = g.read(g.events, "oom_kill ")
	if g.socketPeak != "" {
		r.SocketPeak = g.read(g.socketPeak, "")
	}
}
