package relay

import (
	"time"

	"wiltkey-relay/internal/cluster"
	"wiltkey-relay/internal/state"
)

// A node that stops sends its sockets away at this rate, which one core of another node can log in,
// unless that would take longer than maxShedTime.
const (
	shedPerSecond = 5000
	maxShedTime   = 60 * time.Second
	shedEvery     = 50 * time.Millisecond
)

// clusterPart has a node only if the settings make this relay one of several.
type clusterPart struct{ node *cluster.Node }

func (r *Relay) prepareCluster() error {
	if state.Clustered(&r.Config) {
		r.cluster.node = cluster.New(cluster.Options{Redis: r.state.Redis, Clock: r.Clock, Log: r.Log})
		r.routerOptions.Remote = r.cluster.node
		r.onStopDo(r.cluster.node.Leave)
	}
	return nil
}

func (r *Relay) startCluster() error {
	if node := r.cluster.node; node != nil {
		node.Join(r.router)
		r.onStopDo(node.StopForwarding)
	}
	return nil
}

// shed spreads the end of the sockets over time, if there are other nodes that they will move to.
func (r *Relay) shed() {
	if r.cluster.node == nil || r.cluster.node.Stats().Peers == 0 {
		return
	}
	r.server.StopAccepting()
	sockets := r.server.Stats().Sockets
	const steps = int64(maxShedTime / shedEvery)
	perStep := max(shedPerSecond*int64(shedEvery)/int64(time.Second), sockets/steps+1)
	for left := sockets; left > perStep; left -= perStep {
		r.server.Dismiss(int(perStep)/r.Limits.Cores + 1)
		r.Clock.Sleep(shedEvery)
	}
}
