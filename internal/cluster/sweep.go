package cluster

import "time"

// sweepPause separates sweeps. While Redis or a link is down, they are how mail crosses between nodes.
const sweepPause = time.Second

// troubled tells whether another node may be storing mail for this one's users without saying so.
func (n *Node) troubled() bool {
	stats := n.Stats()
	return !stats.Joined || stats.Linked < stats.Peers
}

func (n *Node) keepSweeping() {
	reannounce := n.Clock.NewTicker(reannounceEvery)
	defer reannounce.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.sweepDue:
		case <-reannounce.Chan():
		}
		if n.troubled() {
			n.sweepDue.Poke()
		}
		n.router.Sweep(n.ctx)
		select {
		case <-n.ctx.Done():
		case <-n.Clock.After(sweepPause):
		}
	}
}
