package tiered

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

var seed = maphash.MakeSeed()

// marks is a set of letters in fixed memory, which may hold more than was added but never less: it
// keeps the highest Seq of each group of recipients. Since Seqs grow with time, newer mail is
// outside it. It is safe for concurrent use.
type marks [8192]atomic.Int64

func (m *marks) of(recipient proto.ID) *atomic.Int64 {
	return &m[maphash.Bytes(seed, recipient[:])%uint64(len(m))]
}

func (m *marks) add(recipient proto.ID, seq store.Seq) {
	mark := m.of(recipient)
	for was := mark.Load(); was < int64(seq) && !mark.CompareAndSwap(was, int64(seq)); {
		was = mark.Load()
	}
}

func (m *marks) mayHoldAny(removal store.Removal) bool {
	return len(removal.Seqs) > 0 && int64(slices.Min(removal.Seqs)) <= m.of(removal.Recipient).Load()
}
