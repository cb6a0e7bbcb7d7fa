//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shirou/gopsutil/v4/process"

	"wiltkey-relay/bench/proc"
	"wiltkey-relay/store/servicetest/local"
)

// services are the stores of one trial, whose CPU and writes count as the relay's.
type services struct {
	own     []*local.Service
	foreign []int // process ids
	// last is the latest reading of each process, which stands once that has ended.
	last map[int]proc.Usage
}

// addTo fails for a process of the caller's that it cannot measure, which would otherwise cost nothing.
// Children come and go.
func (s *services) addTo(usage proc.Usage) (proc.Usage, error) {
	pids := slices.Clone(s.foreign)
	for _, pid := range s.foreign {
		children, _ := (&process.Process{Pid: int32(pid)}).Children() // most have none
		for _, child := range children {
			pids = append(pids, int(child.Pid))
		}
	}
	for _, service := range s.own {
		pids = append(pids, service.Pids()...)
	}
	if s.last == nil {
		s.last = map[int]proc.Usage{}
	}
	for _, pid := range pids {
		if u, err := proc.Total(proc.Attach(pid)); err == nil {
			u.Services, u.RSS, u.PeakRSS = u.CPU, 0, 0
			s.last[pid] = u
		} else if slices.Contains(s.foreign, pid) {
			return usage, fmt.Errorf("-count: %w", err)
		}
	}
	for _, u := range s.last {
		usage = usage.Plus(u)
	}
	return usage, nil
}

func (s *services) close() (err error) {
	for _, service := range s.own {
		err = errors.Join(err, service.Close())
	}
	return err
}

type serviceStarter func() (*local.Service, error)

func startRedis() (*local.Service, error)    { return local.Redis(local.RedisOptions{}) }
func startPostgres() (*local.Service, error) { return local.Postgres() }

// startServices starts services on the server's cores, and returns the relay's settings for them.
func (t *trial) startServices(starters ...serviceStarter) (settings []string, err error) {
	err = proc.OnCores(t.allCores[:t.cores], func() error {
		for _, start := range starters {
			service, err := start()
			if err != nil {
				return err
			}
			t.services.own, settings = append(t.services.own, service), append(settings, service.Env()...)
		}
		return nil
	})
	return settings, err
}

func offlineOn(name, title string, starter serviceStarter) workload {
	w := offline
	w.name, w.peers, w.onRequest = "offline-"+name, []string{relayPeer}, true
	w.shape = func(o *options) string { return offline.shape(o) + ", in " + title }
	w.start = func(t *trial) error {
		settings, err := t.startServices(starter)
		if err != nil {
			return err
		}
		return t.launchRelay("data", settings...)
	}
	return w
}

// cluster has both nodes and their services share the server's cores, and counts the CPU of all.
var cluster = workload{
	name: "cluster", headline: cpuPerMessage, peers: []string{relayPeer}, yardstick: "chat", onRequest: true,
	shape: func(o *options) string { return chat.shape(o) + ", all between two nodes" },
	start: func(t *trial) error {
		settings, err := t.startServices(startRedis, startPostgres, local.S3)
		if err == nil {
			err = t.launchRelay("far", settings...)
		}
		if err != nil {
			return err
		}
		t.far = t.endpoint
		return t.launchRelay("near", settings...)
	},
	run: chat.across,
}
