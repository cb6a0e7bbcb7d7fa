package bridge

import (
	"hash/maphash"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// An order forgets its older generation when the younger is this old or this large.
const (
	generationLasts = 20 * time.Second
	generationSize  = 256 << 10
)

// order gives the letters from one peer their sequences here. A letter keeps the microsecond in
// which it was first accepted, so that mail merges rightly whichever way it has come, except that it
// is never in the future, never before its sender's last, and never on another's. The peer's node
// number keeps it apart from all other mail. An order belongs to one mail stream.
type order struct {
	node int
	// read visits the letters in a user's queue.
	read func(proto.ID, func(*store.Letter)) error

	seed       maphash.Seed
	young, old generation
	// forgotten is the latest microsecond that may be in use without being in a generation.
	forgotten int64
}

// generation is the microseconds that were given out lately. Its keys are hashes: a collision only
// moves a letter a little.
type generation struct {
	began  time.Time
	latest int64
	taken  map[uint64]struct{}
	last   map[uint64]int64 // of each sender to each recipient
	// queues are those whose letters have all been added.
	queues map[proto.ID]bool
}

func newGeneration(now time.Time) generation {
	return generation{began: now, taken: map[uint64]struct{}{}, last: map[uint64]int64{}, queues: map[proto.ID]bool{}}
}

func newOrder(node int, now time.Time, read func(proto.ID, func(*store.Letter)) error) *order {
	// An earlier stream may have run a little ahead, or on another node's clock.
	return &order{node: node, read: read, seed: maphash.MakeSeed(), young: newGeneration(now), forgotten: now.Add(time.Second).UnixMicro()}
}

// age is called between batches.
func (o *order) age(now time.Time) {
	if now.Sub(o.young.began) > generationLasts || len(o.young.taken) > generationSize {
		o.forgotten = max(o.forgotten, o.old.latest)
		o.old, o.young = o.young, newGeneration(now)
	}
}

// place returns the sequence for a letter that was accepted at a Unix microsecond.
func (o *order) place(recipient, sender proto.ID, accepted int64, now time.Time) (store.Seq, error) {
	earliest, _ := router.SplitSeq(router.MaxNodes)
	at := max(min(accepted, now.UnixMicro()), earliest)
	queue := maphash.Comparable(o.seed, recipient)
	if at <= o.forgotten && !o.young.queues[recipient] {
		err := o.read(recipient, func(l *store.Letter) {
			if micro, node := router.SplitSeq(l.Seq); node == o.node {
				o.young.add(queue, o.pair(queue, l.Sender), micro)
			}
		})
		if err != nil {
			return 0, err
		}
		o.young.queues[recipient] = true
	}
	pair := o.pair(queue, sender)
	at = max(at, o.young.last[pair]+1, o.old.last[pair]+1)
	for o.young.has(queue, at) || o.old.has(queue, at) {
		at++
	}
	o.young.add(queue, pair, at)
	return router.SeqAt(at, o.node), nil
}

func (o *order) pair(queue uint64, sender proto.ID) uint64 {
	return queue*3 + maphash.Comparable(o.seed, sender)
}

func (g *generation) has(queue uint64, at int64) bool {
	_, taken := g.taken[queue+uint64(at)]
	return taken
}

func (g *generation) add(queue, pair uint64, at int64) {
	g.taken[queue+uint64(at)] = struct{}{}
	g.last[pair], g.latest = max(g.last[pair], at), max(g.latest, at)
}
