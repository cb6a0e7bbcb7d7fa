//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/bench/load"
	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/report"
)

// TestMain lets the test binary be started as the floor.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "floor" {
		main()
	}
	m.Run()
}

func onFloor(t *testing.T, run func(*trial), args ...string) report.Run {
	t.Helper()
	o, err := parseOptions(append(args, "-peers", "floor"))
	if err != nil {
		t.Fatal(err)
	}
	cores, err := proc.Cores()
	if err != nil {
		t.Fatal(err)
	}
	l := &lab{options: o, scratch: t.TempDir(), allCores: cores}
	return l.try(t.Context(), workload{run: run}, o.peers[0])
}

func TestEveryDeliveryIsCounted(t *testing.T) {
	for _, args := range [][]string{{"-size", "256"}, {"-size", "400000", "-escapes"}} {
		var delivered int
		run := onFloor(t, func(t *trial) {
			users := t.users(6)
			formGroups(users, 3)
			for _, route := range t.connect(users) {
				route.Send(5)
			}
			t.engine.Drain()
			delivered = t.engine.Delivered
		}, args...)
		if run.Error != "" || delivered != 6*2*5 {
			t.Errorf("%v: %d delivered, %s", args, delivered, run.Error)
		}
	}
}

// The floor copies to the audience that it is told, so a wrong audience makes it a faulty server.
func TestFaultyDeliveryFailsTheRun(t *testing.T) {
	for want, audience := range map[string][]int{"2 deliveries lost": {}, "repeated": {1, 1}, "never sent": {0}} {
		run := onFloor(t, func(t *trial) {
			users := t.users(2)
			for _, i := range audience {
				users[0].Audience = append(users[0].Audience, users[i])
			}
			t.engine.Join(users, 2)
			t.engine.Route(users[0], users[1]).Send(2)
			if len(audience) == 0 {
				t.engine.Patience = 50 * time.Millisecond
			} else {
				t.engine.Await("faults unnoticed", func() int { return 1 })
			}
			t.engine.Drain()
			t.record("figure", "", 1)
		})
		if !strings.Contains(run.Error, want) || run.Figures != nil {
			t.Errorf("want %q and no figures, got %+v", want, run)
		}
	}
}

func TestAServiceThatCannotBeMeasuredIsNotFree(t *testing.T) {
	const noSuchProcess = 1 << 22 // Linux's ids are below this
	for pid, measured := range map[int]bool{os.Getpid(): true, noSuchProcess: false} {
		s := services{foreign: []int{pid}}
		if used, err := s.addTo(proc.Usage{}); (err == nil) != measured || (used.Services > 0) != measured {
			t.Errorf("process %d: got %+v, %v", pid, used, err)
		}
	}
}

func TestRestartFailsIfTheRelayComesBackEmpty(t *testing.T) {
	o, err := parseOptions([]string{"restart", "-peers", "relay", "-scale", "0.001"})
	if err != nil {
		t.Fatal(err)
	}
	cores, err := proc.Cores()
	l := &lab{options: o, scratch: t.TempDir(), allCores: cores}
	if err := errors.Join(err, l.buildRelay(t.Context())); err != nil {
		t.Fatal(err)
	}
	if run := l.try(t.Context(), restart, o.peers[0]); run.Error != "" {
		t.Fatal(run.Error)
	}
	forgetful := restart
	forgetful.run = func(t *trial) {
		t.env, t.engine.Patience = []string{"WK_DATA_DIR=" + filepath.Join(t.folder, "empty")}, time.Second
		restart.run(t)
	}
	if run := l.try(t.Context(), forgetful, o.peers[0]); run.Error == "" {
		t.Error("a relay that came back empty passed")
	}
}

func TestNoShapeTripsTheFloodGuard(t *testing.T) {
	for size := 2; size <= 257; size++ {
		recipients := float64(size - 1)
		if tokens := group.perSocket / recipients * (2 + recipients/16); tokens > 100 {
			t.Errorf("groups of %d cost %.0f tokens a second", size, tokens)
		}
	}
	users := make([]*load.User, 7)
	for i := range users {
		users[i] = &load.User{}
	}
	pairUp(users)
	var written []*load.User
	for _, u := range users {
		if to := u.Audience[0]; to == u || slices.Contains(written, to) {
			t.Fatal("a user writes to itself, or two write to one")
		}
		written = append(written, u.Audience[0])
	}
}

func TestOptions(t *testing.T) {
	o, err := parseOptions([]string{"Offline", "-peers", "NATS, relay"})
	if err != nil {
		t.Fatal(err)
	}
	_, entries := plan(o)
	if len(entries) != 2 || entries[0].row != "relay" || entries[1].workload.name != "busy" {
		t.Errorf("planned %+v", entries)
	}
	for args, want := range map[string]string{
		"chatt": "unknown workload", "-peers redis": "unknown peer", "-size 10": "-size", "-group 300": "-group",
		"-scale NaN": "-scale", "-seconds 0": "-seconds", "-pid 1": "-target", "-target wss://127.0.0.1": "no TLS",
		"-target ws://127.0.0.1 -env A=1": "already running",
	} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
