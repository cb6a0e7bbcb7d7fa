package bridge

import (
	"maps"
	"slices"
	"sync"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
)

// backlog is the queues that a forwarder has yet to read, in turn. It is safe for concurrent use.
type backlog struct {
	news router.Bell

	mu    sync.Mutex
	order []proto.ID
	// due is true for those in order, and false for those of the last two turns.
	due    map[proto.ID]bool
	recent [2][]proto.ID
	// parked is those with letters that the forwarder has set aside.
	parked map[proto.ID]bool
}

func (b *backlog) init() {
	b.news, b.due, b.parked = router.NewBell(), map[proto.ID]bool{}, map[proto.ID]bool{}
}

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

func (b *backlog) park(user proto.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parked[user] = true
}

func (b *backlog) unpark(user proto.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.parked, user)
}

// queues returns all that may hold mail for the peer. Some may come twice.
func (b *backlog) queues() []proto.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(b.due)), maps.Keys(b.parked))
}
