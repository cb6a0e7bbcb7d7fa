package cluster

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/store/redis"
)

const (
	renewEvery = time.Second
	leaseTime  = 5 * time.Second
)

func nodeName(node router.Node) string { return strconv.FormatUint(uint64(node), 16) }

func parseNode(name string) router.Node {
	node, _ := strconv.ParseUint(name, 16, 64)
	return router.Node(node)
}

// lease is a node's place in the roster. One goroutine at a time uses it.
type lease struct {
	held   bool // at some time
	number int
	// ahead is Redis's clock less ours, as the quickest recent round trip has shown it.
	ahead, roundTrip time.Duration
}

func (n *Node) keepLease(l *lease) {
	ticker := n.Clock.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.Chan():
		}
		l.renew(n)
		now := n.Clock.Now()
		n.breakLinks(func(l *link) bool { return now.Sub(l.heardAt) >= silentAfter-renewEvery/2 })
		n.router.Tidy(now, n.troubled())
	}
}

func (l *lease) renew(n *Node) {
	asked := n.Clock.Now()
	roster, err := n.Redis.RenewLease(n.ctx, nodeName(n.id), leaseTime, l.number, router.ClusterNodes)
	if n.leased.Store(err == nil); err != nil {
		if errors.Is(err, redis.ErrNoNumber) {
			n.Log.Error("cannot join the cluster", "error", err)
		}
		return
	}
	// A slow answer tells little about the clock, but the best one ages, since clocks drift.
	took := n.Clock.Since(asked)
	if l.roundTrip += l.roundTrip / 8; took <= l.roundTrip {
		l.ahead, l.roundTrip = clockAhead(roster.Now, asked, took), took
	}
	if l.held && !roster.Renewed {
		n.sweepDue.Poke() // Redis may have lost the users' presence too
	}
	l.held, l.number = true, roster.Number
	n.router.SetNode(l.number, l.ahead)
	n.follow(roster.Nodes)
}

// clockAhead is none if the clocks may agree. Else a slow answer would put logins and mail on
// nodes with good clocks out of order.
func clockAhead(answer, asked time.Time, took time.Duration) time.Duration {
	if ahead := answer.Sub(asked.Add(took / 2)); ahead.Abs() > took/2 {
		return ahead
	}
	return 0
}

// follow links to the nodes of the roster, and forgets the others once they no longer count.
func (n *Node) follow(names []string) {
	now := n.Clock.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, name := range names {
		n.linkLocked(parseNode(name), now)
	}
	for peer, l := range n.links {
		if !l.counts(now) && !slices.Contains(names, nodeName(peer)) {
			delete(n.links, peer)
			if !l.gone && l.wasUp {
				n.sweepDue.Poke()
			}
		}
	}
}
