package tiered

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
)

// localMemory counts page cache as free, since the kernel gives it up on demand.
func localMemory() float64 {
	used := cgroupMemory(os.DirFS("/"))
	if host, err := mem.VirtualMemory(); err == nil && host.Total > 0 {
		used = max(used, 1-float64(host.Available)/float64(host.Total))
	}
	return used
}

// cgroupFiles names the files of one version of the memory controller.
type cgroupFiles struct{ mount, limit, usage, statPrefix string }

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""}
)

// cgroupMemory returns the share in use of the tightest limit on the process's cgroup or above it.
// A limit is compared with the usage at its own level, which no library reports. In a container the
// lower levels may be hidden, and the mount is then the container's own cgroup.
func cgroupMemory(root fs.FS) (tightest float64) {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		files := cgroupV2
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			files = cgroupV1
		} else if controllers != "" {
			continue
		}
		for group = path.Join("/", group); ; group = path.Dir(group) {
			if tightest = max(tightest, files.used(root, group)); group == "/" {
				break
			}
		}
	}
	return tightest
}

func (f cgroupFiles) used(root fs.FS, group string) float64 {
	words := func(name string) []string {
		content, _ := fs.ReadFile(root, path.Join(f.mount, group, name))
		return strings.Fields(string(content))
	}
	limit := numberAt(words(f.limit), 0)
	if limit == 0 {
		return 0
	}
	used, stat := numberAt(words(f.usage), 0), words("memory.stat")
	for _, cache := range []string{"active_file", "inactive_file"} {
		used -= numberAt(stat, slices.Index(stat, f.statPrefix+cache)+1)
	}
	return used / limit
}

// numberAt is 0 for a word that is missing or no number, such as the limit "max".
func numberAt(words []string, i int) (number float64) {
	if i < len(words) {
		number, _ = strconv.ParseFloat(words[i], 64)
	}
	return number
}
