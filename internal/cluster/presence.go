package cluster

import (
	"context"
	"encoding/binary"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/store/redis"
)

// A user's presence is an entry for each node that has a socket of theirs: the logins, 8 bytes each.
// It counts only while that node holds its lease. What a crashed node leaves behind is deleted at the
// user's next login, or lapses.
const (
	presenceLasts   = 24 * time.Hour
	reannounceEvery = presenceLasts / 3
)

// Locate implements router.Remote.
func (n *Node) Locate(ctx context.Context, inquiries []router.Inquiry) ([][]router.Presence, error) {
	calls := make([]redis.PresenceCall, len(inquiries))
	for i, q := range inquiries {
		calls[i].User = q.User
		if q.Announce {
			value, _ := binary.Append(nil, binary.BigEndian, q.Logins)
			calls[i].Node, calls[i].Value = nodeName(n.id), string(value)
		}
	}
	entries, err := n.Redis.Presence(ctx, calls, presenceLasts)
	if err != nil {
		n.redisFailed()
		return nil, err
	}
	found, orphans := n.sift(inquiries, entries)
	if len(orphans) > 0 {
		_, _ = n.Redis.Presence(ctx, orphans, presenceLasts) // or they lapse
	}
	return found, nil
}

// sift keeps the entries of other nodes that count. orphans deletes those of unknown nodes; if such
// a node lives after all, it is asked to sweep when its link comes up, and announces them again.
func (n *Node) sift(inquiries []router.Inquiry, entries []map[string]string) (found [][]router.Presence, orphans []redis.PresenceCall) {
	found = make([][]router.Presence, len(inquiries))
	now := n.Clock.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, byNode := range entries {
		for name, value := range byNode {
			node := parseNode(name)
			switch l := n.links[node]; {
			case node == n.id || len(value) < 8:
			case l != nil && l.counts(now):
				logins := make([]int64, len(value)/8)
				_, _ = binary.Decode([]byte(value), binary.BigEndian, logins)
				found[i] = append(found[i], router.Presence{Node: node, Logins: logins})
			default:
				n.missedAt = now
				if l == nil && inquiries[i].Announce {
					orphans = append(orphans, redis.PresenceCall{User: inquiries[i].User, Node: name})
				}
			}
		}
	}
	return found, orphans
}
