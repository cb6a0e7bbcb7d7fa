//go:build linux

package siege

import (
	"errors"
	"io"
	"testing"
	"time"

	"wiltkey-relay/bench/stage"
)

func TestSmallSieges(t *testing.T) {
	results, err := Run(t.Context(), Options{
		Options: stage.Options{Dir: t.TempDir(), Progress: io.Discard}, Scale: 0.005, Length: 400 * time.Millisecond,
	})
	if err != nil || len(results) != len(scenarios) {
		t.Fatalf("%v\n%s", err, results)
	}
	for _, r := range results {
		if r.Failure != "" || r.PeakRSS == 0 || r.Limited && r.CgroupPeak == 0 {
			t.Errorf("%+v", r)
		}
	}
}

func TestJudgement(t *testing.T) {
	for name, spoil := range map[string]func(*Result){
		"a loss":             func(r *Result) { r.Chat.Lost = 1 },
		"a dropped socket":   func(r *Result) { r.Chat.Dropped = 1 },
		"a long wait":        func(r *Result) { r.Chat.Slowest = 6 * time.Second },
		"too much memory":    func(r *Result) { r.PeakRSS = 300 << 20 },
		"a user turned away": func(r *Result) { r.Load.TurnedAway = 1 },
		"no load":            func(r *Result) { r.Load.Opened = 0 },
	} {
		s, r := scenario{welcome: true}, Result{Chat: Chat{Sent: 1}, Load: Load{Opened: 1}}
		if s.judge(r, nil, true) != "" || s.judge(r, errors.New("died"), true) == "" {
			t.Fatal("a good result passes only while the relay lives")
		}
		if spoil(&r); s.judge(r, nil, true) == "" {
			t.Errorf("%s passes", name)
		}
	}
}

func TestPlaceCgroup(t *testing.T) {
	for membership, want := range map[string]string{
		"5:cpu:/\n4:memory:/a/b\n0::/\n": "/sys/fs/cgroup/memory/a/b memory.limit_in_bytes",
		"0::/user.slice/shell.scope\n":   "/sys/fs/cgroup/user.slice memory.max",
		"0::/\n":                         "/sys/fs/cgroup memory.max",
		"5:cpu:/\n":                      " ",
	} {
		if dir, files, err := placeCgroup(membership); dir+" "+files.limit != want || (err == nil) != (dir != "") {
			t.Errorf("%q gives %s, %s, %v", membership, dir, files.limit, err)
		}
	}
}
