package bridge

import (
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// The pause before letters that a peer has put off are offered again doubles from the first to the longest.
const (
	firstPause   = 100 * time.Millisecond
	longestPause = 30 * time.Second
)

// backlog is the queues that a forwarder has yet to read, in turn. It is safe for concurrent use.
type backlog struct {
	news router.Bell

	mu    sync.Mutex
	order []proto.ID
	// due is true for those in order, and false for those of the last two turns.
	due    map[proto.ID]bool
	recent [2][]proto.ID
}

func (b *backlog) init() { b.news, b.due = router.NewBell(), map[proto.ID]bool{} }

func (b *backlog) add(users ...proto.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, user := range users {
		b.addLocked(user)
	}
}

func (b *backlog) addLocked(user proto.ID) {
	if !b.due[user] && len(b.order) < maxWaiting {
		b.due[user], b.order = true, append(b.order, user)
		b.news.Poke()
	}
}

// renew adds a user only if they have lately been here, and tells whether they have.
func (b *backlog) renew(user proto.ID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, known := b.due[user]
	if known {
		b.addLocked(user)
	}
	return known
}

// forget is for users whose home has changed. One who is due stays so: added again, they could
// come twice in one turn, and so would their letters.
func (b *backlog) forget(users ...proto.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetLocked(users)
}

func (b *backlog) forgetLocked(users []proto.ID) {
	for _, user := range users {
		if !b.due[user] {
			delete(b.due, user)
		}
	}
}

func (b *backlog) has(user proto.ID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.due[user]
}

func (b *backlog) pending() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.order) > 0
}

func (b *backlog) take(most int) []proto.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := min(most, len(b.order))
	taken := slices.Clone(b.order[:n])
	if b.order = b.order[n:]; len(b.order) == 0 {
		b.order = nil
	}
	b.forgetLocked(b.recent[1])
	for _, user := range taken {
		b.due[user] = false
	}
	b.recent = [2][]proto.ID{taken, b.recent[0]}
	return taken
}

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
