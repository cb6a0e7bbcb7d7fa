package relay

type bridgePart struct{}

func (r *Relay) prepareBridge() error { return nil }

func (r *Relay) startBridge() error { return nil }
