package router

import (
	"encoding/binary"
	"slices"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// confirmedLasts is longer than a node takes to give up on another and store what it forwarded.
	confirmedLasts = 10 * time.Second
	// maxConfirmed bounds one generation in one shard.
	maxConfirmed = 16 << 10
)

// confirmed is the mail that users have lately confirmed here, and of which another node may have a
// copy. When a link breaks both ends may store what it has carried, and a copy that is stored late
// must not reach the same socket again. It belongs to a shard.
type confirmed struct {
	young, old []confirmation
	turnsAt    time.Time
}

type confirmation struct {
	user uint64 // the start of the id
	seq  store.Seq
}

func idStart(id *proto.ID) uint64 { return binary.LittleEndian.Uint64(id[:]) }

func (c *confirmed) add(id *proto.ID, seq store.Seq) {
	if len(c.young) >= maxConfirmed {
		c.old, c.young = c.young, nil
	}
	c.young = append(c.young, confirmation{idStart(id), seq})
}

func (c *confirmed) age(now time.Time, troubled bool) {
	if troubled {
		c.turnsAt = now.Add(confirmedLasts)
	} else if now.After(c.turnsAt) {
		c.old, c.young, c.turnsAt = c.young, nil, now.Add(confirmedLasts)
	}
}

// of returns one user's confirmations in ascending order.
func (c *confirmed) of(id *proto.ID) (seqs []store.Seq) {
	user := idStart(id)
	for _, generation := range [][]confirmation{c.old, c.young} {
		for _, each := range generation {
			if each.user == user {
				seqs = append(seqs, each.seq)
			}
		}
	}
	slices.Sort(seqs)
	return seqs
}

// dropRepeatsLocked cuts out of a page, and deletes, what the user has confirmed already.
func (u *user) dropRepeatsLocked(items []item) []item {
	if u.shard.router.opts.Remote == nil || len(items) == 0 {
		return items
	}
	known := u.shard.confirmed.of(&u.id)
	var repeats []store.Seq
	items = slices.DeleteFunc(items, func(it item) bool {
		_, found := slices.BinarySearch(known, it.seq)
		if found {
			repeats = append(repeats, it.seq)
			it.post.Release()
		}
		return found
	})
	if repeats != nil {
		u.shard.lane.remove(u.id, repeats)
	}
	return items
}
