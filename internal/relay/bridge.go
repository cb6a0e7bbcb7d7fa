package relay

import (
	"wiltkey-relay/internal/bridge"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/store"
)

// bridgePart is nil without peers, so that an unbridged relay pays nothing.
type bridgePart = *bridge.Bridge

func (r *Relay) prepareBridge() error {
	if len(r.Config.BridgePeers) == 0 {
		return nil
	}
	s := r.state
	opts := bridge.Options{
		Peers: r.Config.BridgePeers, Key: s.Keys.Signing, DB: s.DB, Mail: s.Mail, Tiers: []store.Queues{s.DB},
		Clock: r.Clock, Log: r.Log,
	}
	if s.Redis != nil {
		opts.Tiers = append(opts.Tiers, s.Redis)
	}
	if state.Clustered(&r.Config) {
		opts.Cluster = s.Redis
	}
	r.bridge = bridge.New(opts)
	r.routerOptions.Courier, s.Mail = r.bridge, r.bridge.Mail()
	r.routes = append(r.routes, r.bridge.Route())
	return nil
}

func (r *Relay) startBridge() error {
	if r.bridge == nil {
		return nil
	}
	r.onStopDo(r.bridge.Close)
	return r.bridge.Start(r.router, r.files)
}
