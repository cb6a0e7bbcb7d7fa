package relay

type clusterPart struct{}

func (r *Relay) prepareCluster() error { return nil }

func (r *Relay) startCluster() error { return nil }
