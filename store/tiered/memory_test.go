package tiered

import (
	"testing"
	"testing/fstest"
)

func TestCgroupMemory(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  float64
	}{
		"no cgroups": {},
		"no limit": {files: map[string]string{
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n", "sys/fs/cgroup/memory.current": "900\n",
		}},
		"version 2, with a tighter parent": {want: 0.5, files: map[string]string{
			"proc/self/cgroup":                 "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":     "1000\n",
			"sys/fs/cgroup/a/b/memory.current": "100\n",
			"sys/fs/cgroup/a/memory.max":       "2000\n",
			"sys/fs/cgroup/a/memory.current":   "1900\n",
			"sys/fs/cgroup/a/memory.stat":      "anon 1000\ninactive_file 600\nactive_file 300\n",
		}},
		"version 1, in a container": {want: 0.25, files: map[string]string{
			"proc/self/cgroup":                           "5:cpu:/x\n4:memory:/docker/abc\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "950\n",
			"sys/fs/cgroup/memory/memory.stat":           "active_file 1\ntotal_inactive_file 500\ntotal_active_file 200\n",
		}},
	} {
		root := fstest.MapFS{}
		for path, content := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := cgroupMemory(root); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLocalMemoryReadsThisMachine(t *testing.T) {
	if used := localMemory(); used <= 0 || used > 1 {
		t.Errorf("%v of the memory is used", used)
	}
}
