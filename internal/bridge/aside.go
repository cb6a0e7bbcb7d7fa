package bridge

import (
	"slices"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// The pause before letters that a peer has put off are offered again doubles from the first to the longest.
const (
	firstPause   = 100 * time.Millisecond
	longestPause = 30 * time.Second
)

// setAside is the letters of one queue that cannot go yet. The rest of the queue goes past them,
// except for what their senders have written behind them. It belongs to a forwarder.
type setAside struct {
	seqs    []store.Seq // ascending
	senders map[proto.ID]bool
	// retryAt is when the queue is read from its front again, or zero.
	retryAt time.Time
	pause   time.Duration
}

func (s *setAside) skip(seq store.Seq) {
	if i, found := slices.BinarySearch(s.seqs, seq); !found {
		s.seqs = slices.Insert(s.seqs, i, seq)
	}
}

func (s *setAside) skips(seq store.Seq) bool {
	_, found := slices.BinarySearch(s.seqs, seq)
	return found
}

// hold skips a letter, and keeps its sender's order.
func (s *setAside) hold(l *store.Letter) {
	if s.skip(l.Seq); ordered(l.Kind) {
		if s.senders == nil {
			s.senders = map[proto.ID]bool{}
		}
		s.senders[l.Sender] = true
	}
}

// ordered tells whether a letter waits for those before it. A nuke passes full queues, and an inline
// file stands outside the order.
func ordered(kind store.Kind) bool { return kind == store.Message || kind == store.Offer }

// retry sets a time, unless one is set, and lengthens the pause for the next.
func (s *setAside) retry(now time.Time) {
	if s.retryAt.IsZero() {
		s.pause = min(max(2*s.pause, firstPause), longestPause)
		s.retryAt = now.Add(s.pause)
	}
}

func (s *setAside) reopen() { *s = setAside{pause: s.pause} }

// reopenDue puts the queues whose pause is over in the backlog, and returns the time to the next.
func (f *forwarder) reopenDue(now time.Time) time.Duration {
	next := time.Hour
	for user, aside := range f.aside {
		switch left := aside.retryAt.Sub(now); {
		case aside.retryAt.IsZero():
		case left <= 0:
			aside.reopen()
			f.backlog.add(user)
		default:
			next = min(next, left)
		}
	}
	return next
}

func (f *forwarder) asideOf(user proto.ID) *setAside {
	if f.aside[user] == nil {
		f.aside[user] = new(setAside)
		f.backlog.park(user)
	}
	return f.aside[user]
}

func (f *forwarder) dropAside(user proto.ID) {
	delete(f.aside, user)
	f.backlog.unpark(user)
}
