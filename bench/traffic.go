//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"wiltkey-relay/bench/load"
)

const cpuPerMessage = "CPU/message"

// traffic is messages between users who are online. They take turns to write, at an even pace.
type traffic struct {
	sockets   int
	perSocket float64 // deliveries a second, which -scale keeps so that no flood guard trips
	perWrite  int
	grouped   bool
}

var (
	chat  = traffic{sockets: 8000, perSocket: 1, perWrite: 1}
	busy  = traffic{sockets: 2000, perSocket: 30, perWrite: 1}
	burst = traffic{sockets: 2000, perSocket: 60, perWrite: 50}
	group = traffic{sockets: 2000, perSocket: 25, perWrite: 1, grouped: true}
	// bystanders chat beside other work, to show what it does to their latency.
	bystanders = traffic{sockets: 2000, perSocket: 1, perWrite: 1}
)

func (tr traffic) workload(name string) workload {
	return workload{
		name: name, shape: tr.shape, headline: cpuPerMessage,
		peers: []string{relayPeer, natsPeer, floorPeer, gatheringPeer},
		run: func(t *trial) {
			tr.begin(t)
			tr.measure(t)
		},
	}
}

// across runs the traffic with each sender at one endpoint and its recipient at the other.
func (tr traffic) across(t *trial) {
	count := (tr.users(t.options) + 1) / 2
	users := slices.Concat(t.users(count), t.engine.Users(count, t.far))
	pairUp(users)
	routes := t.connect(users)
	for _, route := range routes { // which waits until each side knows the other's users
		route.Send(1)
	}
	t.engine.Drain()
	tr.pace(t, routes)
	tr.measure(t)
}

func (tr traffic) measure(t *trial) {
	e := t.engine
	used, delivered, rate := t.measure(func() int { return e.Delivered }, tr.rate(t.options), tr.step(t.options))
	e.Drain()
	t.recordCPU(cpuPerMessage, used, delivered)
	t.recordLatency("", e.Latencies)
	t.record("rate", "/s", rate)
}

func (tr traffic) users(o *options) int {
	if tr.grouped {
		return max(1, o.scaled(tr.sockets)/o.group) * o.group
	}
	return o.scaled(tr.sockets)
}

// rate is in deliveries a second.
func (tr traffic) rate(o *options) float64 { return tr.perSocket * float64(tr.users(o)) }

// step is the number of deliveries that one write causes.
func (tr traffic) step(o *options) int {
	if tr.grouped {
		return tr.perWrite * (o.group - 1)
	}
	return tr.perWrite
}

func (tr traffic) shape(o *options) string {
	text := fmt.Sprintf("%s sockets, %s deliveries a second", comma(tr.users(o)), comma(int(tr.rate(o))))
	switch {
	case tr.grouped:
		text += fmt.Sprintf(", in groups of %d (for NATS, one subject a group)", o.group)
	case tr.perWrite > 1:
		text += fmt.Sprintf(", %d messages a write", tr.perWrite)
	}
	return text
}

// begin logs the users in and sets the pace.
func (tr traffic) begin(t *trial) {
	users := t.users(tr.users(t.options))
	if tr.grouped {
		formGroups(users, t.group)
	} else {
		pairUp(users)
	}
	tr.pace(t, t.connect(users))
}

func (tr traffic) pace(t *trial, routes []*load.Route) {
	turn := 0
	t.engine.Pace(tr.rate(t.options)/float64(tr.step(t.options)), func() {
		routes[turn].TrySend(tr.perWrite)
		turn = (turn + 1) % len(routes)
	})
}

// connect logs users in, and returns the route of each to its audience.
func (t *trial) connect(users []*load.User) []*load.Route {
	routes := make([]*load.Route, len(users))
	for i, u := range users {
		routes[i] = t.engine.Route(u, u.Audience...)
	}
	t.engine.Join(users, loginsAtOnce)
	return routes
}

// pairUp has each user write to the one whose own turn is furthest away.
func pairUp(users []*load.User) {
	for i, u := range users {
		u.Audience = []*load.User{users[(i+len(users)/2)%len(users)]}
	}
}

// formGroups deals users out like cards, so that consecutive turns fall to different groups.
func formGroups(users []*load.User, size int) {
	groups := len(users) / size
	for i, u := range users {
		u.Group = 1 + i%groups
		for member := i % groups; member < len(users); member += groups {
			if member != i {
				u.Audience = append(u.Audience, users[member])
			}
		}
	}
}

// sendAll calls send for 0 to count-1 at an even pace.
func (t *trial) sendAll(count int, perSecond float64, send func(i int)) {
	sent := 0
	t.engine.Pace(perSecond, func() {
		if sent < count {
			send(sent)
			sent++
		}
	})
	t.engine.Await("messages unsent", func() int { return count - sent })
	t.engine.Halt()
}

func comma(n int) string { return humanize.Comma(int64(n)) }
