package relay

func (r *Relay) checkLeftBehind() error { return nil }
