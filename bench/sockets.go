//go:build linux

package main

import (
	"fmt"
	"time"
)

const (
	crowd      = 15000 // the sockets of idle and storm
	settleTime = 3 * time.Second
	loginRate  = 2000 // a second, by as many devices

	memoryPerSocket = "memory/socket"
	cpuPerLogin     = "CPU/login"
	bystanderPrefix = "chat "
)

var idle = workload{
	name: "idle", headline: memoryPerSocket,
	shape: func(o *options) string {
		return fmt.Sprintf("%s sockets, each after one message and %s of quiet", comma(o.scaled(crowd)), settleTime)
	},
	peers: []string{relayPeer, natsPeer, floorPeer},
	run: func(t *trial) {
		e := t.engine
		users := t.users(t.scaled(crowd))
		pairUp(users)
		e.Run(200 * time.Millisecond) // a server may still be starting when its port opens
		empty := t.usage().RSS
		routes := t.connect(users)
		t.sendAll(len(routes), 2*float64(len(routes)), func(i int) { routes[i].Send(1) })
		e.Drain()
		e.Run(settleTime)
		full := t.usage().RSS
		t.recordUse(memoryPerSocket, "KB", float64(full-empty)/kilobyte/float64(len(users)))
		t.recordUse("empty", "MB", float64(empty)/megabyte)
		t.recordUse("full", "MB", float64(full)/megabyte)
		t.record("sockets", "", float64(len(users)))
	},
}

var login = workload{
	name: "login", headline: cpuPerLogin,
	shape: func(o *options) string {
		return fmt.Sprintf("%s returning devices a second connect, log in and leave", comma(o.scaled(loginRate)))
	},
	peers: []string{relayPeer, natsPeer},
	run: func(t *trial) {
		e := t.engine
		devices := t.scaled(loginRate)
		away := t.users(devices)
		t.enrol(away)
		visits := 0
		e.Pace(float64(devices), func() {
			if len(away) > 0 {
				u := away[0]
				away = away[1:]
				u.Visit(func() { away, visits = append(away, u), visits+1 })
			}
		})
		used, counted, rate := t.measure(func() int { return visits }, float64(devices), 1)
		e.Halt()
		e.Await("logins unfinished", func() int { return devices - len(away) })
		t.recordCPU(cpuPerLogin, used, counted)
		t.recordLatency("", e.Logins)
		t.record("rate", "/s", rate)
	},
}

var storm = workload{
	name: "storm", headline: bystanderPrefix + "p99",
	shape: func(o *options) string {
		return fmt.Sprintf("%s returning devices log in at once, beside chat on %s", comma(o.scaled(crowd)), bystanders.shape(o))
	},
	peers: []string{relayPeer, natsPeer},
	run: func(t *trial) {
		e := t.engine
		devices := t.users(t.scaled(crowd))
		t.enrol(devices)
		bystanders.begin(t)
		e.Run(t.peer.warmUp)
		e.Latencies, e.Retries = nil, 0
		before, start := t.usage(), time.Now()
		e.Join(devices, len(devices))
		took, used := time.Since(start), t.usage().Since(before)
		e.Drain()
		t.recordLatency(bystanderPrefix, e.Latencies)
		t.record("all in after", "s", took.Seconds())
		t.record("turned away", "", float64(e.Retries))
		t.recordCPU(cpuPerLogin, used, len(devices))
	},
}

var restart = workload{
	name: "restart", headline: "back after", peers: []string{relayPeer}, start: startRelay,
	shape: func(o *options) string {
		return fmt.Sprintf("SIGTERM with %s sockets that never answer, each with unconfirmed mail, and a new start", comma(o.scaled(crowd)))
	},
	run: func(t *trial) {
		e := t.engine
		users := t.users(t.scaled(crowd))
		pairUp(users)
		for _, route := range t.connect(users) {
			route.Send(1)
		}
		// The load does not run from here on, so nothing is confirmed and no close is answered.
		time.Sleep(time.Second)
		began := time.Now()
		e.Fail(t.processes[0].Stop(t.ctx))
		stopped := time.Now()
		e.Fail(startRelay(t))
		t.record("back after", "s", time.Since(began).Seconds())
		t.record("stopped after", "s", stopped.Sub(began).Seconds())
		// A stop that dropped the mail would be the quickest.
		e.Move(users, t.endpoint)
		e.Join(users, loginsAtOnce)
		e.Drain()
	},
}
