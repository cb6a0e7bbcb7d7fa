package router

import (
	"cmp"
	"slices"
	"time"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// maxUnremoved bounds the removals that a lane remembers. Past it, mail may be delivered again.
	maxUnremoved = 200_000
	// maxUnwithdrawn does the same for departures. Past it, an older socket may wait for its turn in vain.
	maxUnwithdrawn = 200_000
)

// leftovers is what a lane owes its users while the store fails. It belongs to the lane's goroutine.
type leftovers struct {
	// stranded is accepted mail that the store would not take. It is delivered from here meanwhile.
	stranded map[proto.ID][]outgoing
	// unremoved is confirmed mail that the store may still hold.
	unremoved      map[proto.ID][]store.Seq
	unremovedCount int
	// unanswered is the sockets whose last page was not whole: true if for want of a healthy
	// store, false if for want of memory.
	unanswered map[*Socket]bool
	// unwithdrawn is the users who have left, and whom the cluster may still believe to be here.
	unwithdrawn map[proto.ID]struct{}
	complaint   limiter.Seldom
}

func (l *lane) hasLeftovers() bool {
	return len(l.stranded)+len(l.unremoved)+len(l.unanswered)+len(l.unwithdrawn) > 0
}

func (l *lane) retryLeftovers() {
	for id, letters := range l.stranded {
		l.touch(id)
		l.pending.letters = append(l.pending.letters, letters...)
		l.router.stranded.Add(-int64(len(letters)))
	}
	l.stranded = nil
	healthy := l.router.opts.Mail.Healthy()
	if healthy {
		for id, seqs := range l.unremoved {
			l.touch(id)
			l.pending.removals = append(l.pending.removals, store.Removal{Recipient: id, Seqs: seqs})
		}
		for id := range l.unwithdrawn {
			l.pending.lookups = append(l.pending.lookups, lookup{user: id, reason: changed})
		}
		l.unremoved, l.unremovedCount, l.unwithdrawn = nil, 0, nil
	}
	l.pending.urgent = l.pending.urgent || l.pending.hasWrites()

	for socket, needsStore := range l.unanswered {
		if healthy || !needsStore {
			delete(l.unanswered, socket)
			socket.retry()
		} else if socket.hasLeft() {
			delete(l.unanswered, socket)
		}
	}
}

func (s *Socket) hasLeft() bool {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	return s.left
}

func (l *lane) askAgain(s *Socket, needsStore bool) {
	if l.unanswered == nil {
		l.unanswered = map[*Socket]bool{}
	}
	l.unanswered[s] = needsStore
}

func (l *lane) strand(o outgoing) {
	if l.stranded == nil {
		l.stranded = map[proto.ID][]outgoing{}
	}
	l.stranded[o.recipient] = append(l.stranded[o.recipient], o)
	l.router.stranded.Add(1)
}

func (l *lane) forgetStranded(removal store.Removal) {
	letters, ok := l.stranded[removal.Recipient]
	if !ok {
		return
	}
	confirmed := slices.Sorted(slices.Values(removal.Seqs))
	letters = slices.DeleteFunc(letters, func(o outgoing) bool {
		_, found := slices.BinarySearch(confirmed, o.seq)
		if found {
			l.router.stranded.Add(-1)
			l.finish(&o, nil)
		}
		return found
	})
	if l.stranded[removal.Recipient] = letters; len(letters) == 0 {
		delete(l.stranded, removal.Recipient)
	}
}

func (l *lane) mergeStranded(id proto.ID, page *store.Page) {
	letters := l.stranded[id]
	if len(letters) == 0 {
		return
	}
	onPage := len(page.Letters)
	for _, o := range letters {
		if !page.More || onPage > 0 && o.seq < page.Letters[onPage-1].Seq {
			page.Letters = append(page.Letters, o.post.letter(id, o.seq))
		}
	}
	slices.SortFunc(page.Letters, func(a, b store.Letter) int { return cmp.Compare(a.Seq, b.Seq) })
	page.Letters = slices.CompactFunc(page.Letters, func(a, b store.Letter) bool { return a.Seq == b.Seq })
}

func (l *lane) keepUnremoved(removal store.Removal) {
	if l.unremovedCount += len(removal.Seqs); l.unremovedCount > maxUnremoved {
		return
	}
	if l.unremoved == nil {
		l.unremoved = map[proto.ID][]store.Seq{}
	}
	l.unremoved[removal.Recipient] = append(l.unremoved[removal.Recipient], removal.Seqs...)
}

func (l *lane) keepUnwithdrawn(id proto.ID) {
	if l.unwithdrawn == nil {
		l.unwithdrawn = map[proto.ID]struct{}{}
	}
	if len(l.unwithdrawn) < maxUnwithdrawn {
		l.unwithdrawn[id] = struct{}{}
	}
}

func (l *lane) withUnremoved(id proto.ID, skip []store.Seq) []store.Seq {
	if seqs := l.unremoved[id]; len(seqs) > 0 {
		skip = append(skip, seqs...)
		slices.Sort(skip)
	}
	return skip
}

func (l *lane) noteStoreError(err error, now time.Time) {
	if err == nil {
		return
	}
	l.router.storeErrors.Add(1)
	if l.complaint.Due(now) {
		l.router.opts.Log.Error("the mail store is failing", "error", err)
	}
}
