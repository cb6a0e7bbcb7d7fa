package relay

type playPart struct{}

func (r *Relay) preparePlay() error { return nil }

func (r *Relay) startPlay() error { return nil }
