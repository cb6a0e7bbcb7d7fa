package bridge

// Stats is a reading for metrics.
type Stats struct {
	// Peers counts the listed relays, and Linked those to which this node has a link.
	Peers, Linked int
	// Totals since the start: letters stored here and at peers, and likewise files.
	In, Out, FilesIn, FilesOut uint64
	// Deferred counts each time that a peer was asked to offer a letter again, Refused the letters
	// that this relay or a peer has refused for good, and TurnedAway the callers who got no link.
	Deferred, Refused, TurnedAway uint64
}

// Stats does not block.
func (b *Bridge) Stats() Stats {
	s := Stats{
		In: b.in.Load(), Out: b.out.Load(), FilesIn: b.filesIn.Load(), FilesOut: b.filesOut.Load(),
		Deferred: b.deferred.Load(), Refused: b.refused.Load(), TurnedAway: b.turnedAway.Load(),
	}
	for _, p := range b.peers {
		if !b.ready.Load() || !p.Key.Equal(b.self) {
			s.Peers++
		}
		if p.newest() != nil {
			s.Linked++
		}
	}
	return s
}
