//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"wiltkey-relay/bench/load"
	"wiltkey-relay/bench/wire"
	"wiltkey-relay/proto"
)

const (
	mailboxes   = 500
	mailEach    = 100
	filesAtOnce = 8
	peakMemory  = "peak memory"
)

var offline = workload{
	name: "offline", headline: cpuPerMessage, yardstick: "busy",
	shape: func(o *options) string {
		text := fmt.Sprintf("%d messages each for %s absent users, stored durably, fetched and deleted", mailEach, comma(o.scaled(mailboxes)))
		if o.spread {
			text += "; each sender's are spread"
		}
		return text
	},
	peers: []string{relayPeer, jetStreamPeer},
	run:   runOffline,
}

func runOffline(t *trial) {
	e := t.engine
	n := t.scaled(mailboxes)
	senders, recipients := t.users(n), t.users(n)
	for _, u := range recipients {
		u.Mailbox = true
	}
	reach := 1
	if t.spread {
		reach = min(n, mailEach)
	}
	var routes []*load.Route
	for step := range reach {
		for i, u := range senders {
			routes = append(routes, e.Route(u, recipients[(i+step)%n]))
		}
	}
	t.enrol(recipients)
	e.Join(senders, loginsAtOnce)
	t.awaitQuiet()

	before, start := t.usage(), time.Now()
	t.sendAll(n*mailEach, busy.rate(t.options), func(i int) { routes[i%len(routes)].Send(1) })
	e.Receipts(senders)
	stored := time.Now()
	e.Join(recipients, loginsAtOnce)
	e.Drain()
	fetched := time.Now()
	t.awaitQuiet()
	e.Leave(slices.Concat(senders, recipients))
	if e.Err() != nil {
		return
	}
	// Work that a server puts off, such as its last checkpoint, is done by the end of its shutdown.
	for _, p := range t.processes {
		e.Fail(p.Stop(t.ctx))
	}
	used := t.usage().Since(before)
	t.recordCPU(cpuPerMessage, used, e.Delivered)
	t.recordUse("disk/message", "KB", float64(used.Written)/kilobyte/float64(e.Delivered))
	t.record("stored in", "s", stored.Sub(start).Seconds())
	t.record("fetched in", "s", fetched.Sub(stored).Seconds())
}

// awaitQuiet serves the sockets until the server has all but stopped working, or for a minute. Each
// look outlasts the 250 ms within which a relay asks for its last confirmations.
func (t *trial) awaitQuiet() {
	const look = 400 * time.Millisecond
	for range time.Minute / look {
		before := t.usage()
		t.engine.Run(look)
		if t.usage().Since(before).CPU < look/50 {
			return
		}
	}
}

func (o *options) fileSize() int { return max(proto.MinFile, int(45*megabyte*min(o.scale, 1))) }

var files = workload{
	name: "files", headline: peakMemory,
	shape: func(o *options) string {
		return fmt.Sprintf("%d files of %.3g MB up at once, then down at once, beside chat on %s",
			filesAtOnce, float64(o.fileSize())/megabyte, bystanders.shape(o))
	},
	peers:    []string{relayPeer},
	relayEnv: []string{"WK_PLUS=everyone"},
	run: func(t *trial) {
		e := t.engine
		file := load.NewFile(wire.Envelope(t.fileSize(), t.escapes))
		megabytes := float64(filesAtOnce*t.fileSize()) / megabyte
		senders, recipients := t.users(filesAtOnce), t.users(filesAtOnce)
		e.Join(slices.Concat(senders, recipients), loginsAtOnce)
		bystanders.begin(t)
		e.Run(t.peer.warmUp)
		e.Latencies = nil

		before, start := t.usage(), time.Now()
		e.Upload(file, senders, recipients)
		uploading, uploaded := t.usage().Since(before), time.Now()
		e.Download(file, recipients)
		downloaded := time.Now()
		e.Drain()

		t.recordUse(peakMemory, "MB", float64(t.usage().PeakRSS)/megabyte)
		t.recordUse("in per CPU second", "MB", megabytes/uploading.CPU.Seconds())
		t.recordLatency(bystanderPrefix, e.Latencies)
		t.record("up", "MB/s", megabytes/uploaded.Sub(start).Seconds())
		t.record("down", "MB/s", megabytes/downloaded.Sub(uploaded).Seconds())
	},
}
