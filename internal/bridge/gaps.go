package bridge

import (
	"sync"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// gaps is the first letter that has been refused in one batch, for each recipient and sender. It is
// safe for concurrent use.
type gaps struct {
	mu    sync.Mutex
	first map[[2]proto.ID]store.Seq
}

// overtakes notes the answer for a letter, and tells whether it was stored behind a refused one.
func (g *gaps) overtakes(l *store.Letter, refusal error) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	pair := [2]proto.ID{l.Recipient, l.Sender}
	first, found := g.first[pair]
	switch {
	case !ordered(l.Kind):
		return false
	case found && first < l.Seq:
		return refusal == nil
	case refusal != nil:
		if g.first == nil {
			g.first = map[[2]proto.ID]store.Seq{}
		}
		g.first[pair] = l.Seq
	}
	return false
}
