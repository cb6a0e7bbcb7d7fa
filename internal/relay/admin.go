package relay

type adminPart struct{}

func (r *Relay) startAdmin() error { return nil }
