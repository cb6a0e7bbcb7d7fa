//go:build linux

package proc

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

func TestParseUsage(t *testing.T) {
	stat := []byte("7 (a) b (c) S 1 7 7 0 -1 4194560 100 0 0 0 25 75 3 4 20 0 5 0")
	status := []byte("Name:\tx\nVmHWM:\t    2048 kB\nVmRSS:\t    1024 kB\n")
	io := []byte("rchar: 1\nwrite_bytes: 4096\ncancelled_write_bytes: 9\n")
	want := Usage{User: 250 * time.Millisecond, System: 750 * time.Millisecond, Written: 4096, RSS: 1 << 20, PeakRSS: 2 << 20}
	if got, err := parseUsage(stat, status, io); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseUsage(stat, nil, io); err == nil {
		t.Error("missing memory figures passed as 0")
	}
}

func TestChildIsPinnedAndMeasuredAfterItsEnd(t *testing.T) {
	cores, err := Cores()
	if err != nil {
		t.Fatal(err)
	}
	p, err := Start(Spec{Path: "grep", Args: []string{"Cpus_allowed_list", "/proc/self/status"}, Dir: t.TempDir(), Cores: cores[:1]})
	if err != nil {
		t.Fatal(err)
	}
	<-p.exited
	if want := fmt.Sprintf("Cpus_allowed_list:\t%d\n", cores[0]); p.Log() != want {
		t.Errorf("the child printed %q, want %q", p.Log(), want)
	}
	if after, _ := Cores(); !slices.Equal(after, cores) {
		t.Errorf("the caller was left on cores %v", after)
	}
	for _, measured := range []*Process{p, Attach(os.Getpid())} {
		if used, err := Total(measured); err != nil || used.CPU <= 0 {
			t.Errorf("got %+v, %v", used, err)
		}
	}
}
