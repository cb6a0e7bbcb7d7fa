package relay

import (
	"context"

	"wiltkey-relay/internal/bridge"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/proto"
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

// abroad tells whether a user's home is a peer.
func (r *Relay) abroad(ctx context.Context, user proto.ID) (bool, error) {
	if r.bridge == nil {
		return false, nil
	}
	return r.bridge.Abroad(ctx, user)
}

// fileClaims is those that users may be told of.
func (r *Relay) fileClaims() bridge.FileClaims {
	if r.bridge == nil {
		return r.state.DB
	}
	return r.bridge.FileClaims(r.state.DB)
}

// pushTokens is those of the users whom this relay wakes.
func (r *Relay) pushTokens() store.PushTokens {
	if r.bridge == nil {
		return r.state.DB
	}
	return r.bridge.PushTokens(r.state.DB)
}
