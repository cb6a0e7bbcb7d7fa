package bridge

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// scanEvery is how often all queues are listed, which finds whatever else has been missed.
	scanEvery = 5 * time.Minute
	// Scans that are asked for are at least so far apart.
	scanPause       = 250 * time.Millisecond
	failedScanPause = 5 * time.Second
	// maxWaiting bounds each set of queues in memory. Those beyond it are left to a scan.
	maxWaiting = 200_000
)

// waiting is the queues that may hold mail. It is safe for concurrent use.
type waiting struct {
	news, scan  router.Bell
	dispatching sync.Mutex
	// scansBegun and scansEnded count those that have failed too.
	scansBegun, scansEnded atomic.Int64

	mu sync.Mutex
	// fresh is those whose home has not been looked up: true if the other nodes have not been told.
	fresh map[proto.ID]bool
	// known turns a claim's tag back into an id. A scan fills it afresh, and stale serves meanwhile.
	known, stale map[store.Tag]proto.ID
}

func (w *waiting) init() {
	w.news, w.scan, w.fresh, w.known = router.NewBell(), router.NewBell(), map[proto.ID]bool{}, map[store.Tag]proto.ID{}
}

// Waiting implements router.Courier.
func (b *Bridge) Waiting(user proto.ID) { b.waiting.add(true, user) }

func (w *waiting) add(tell bool, users ...proto.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, user := range users {
		told, noted := w.fresh[user]
		if !noted {
			w.rememberLocked(user)
		}
		if len(w.fresh) < maxWaiting {
			w.fresh[user] = told || tell
		}
	}
	w.news.Poke()
}

func (w *waiting) rememberLocked(user proto.ID) {
	if len(w.known) < maxWaiting {
		w.known[tagOf(user)] = user
	}
}

// named returns the users among tags who may have mail here.
func (w *waiting) named(tags []store.Tag) (users []proto.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, tag := range tags {
		if user, ok := w.known[tag]; ok {
			users = append(users, user)
		} else if user, ok := w.stale[tag]; ok {
			users = append(users, user)
		}
	}
	return users
}

// follow has the mail of users with a new home sent there.
func (b *Bridge) follow(tags []store.Tag) {
	users := b.waiting.named(tags)
	for _, f := range b.forwarders() {
		f.backlog.forget(users...)
	}
	b.waiting.add(false, users...)
}

func (b *Bridge) keepDispatching() {
	for b.await(b.ctx, b.waiting.news, scanEvery) {
		b.dispatchFresh()
	}
}

// dispatchFresh returns once all queues that had been noted before the call are dispatched.
func (b *Bridge) dispatchFresh() {
	w := &b.waiting
	w.dispatching.Lock()
	defer w.dispatching.Unlock()
	w.mu.Lock()
	fresh := w.fresh
	w.fresh = map[proto.ID]bool{}
	w.mu.Unlock()
	for users := range slices.Chunk(slices.Collect(maps.Keys(fresh)), wire.MaxNotes) {
		if b.opts.Cluster != nil {
			if untold := slices.DeleteFunc(slices.Clone(users), func(user proto.ID) bool { return !fresh[user] }); len(untold) > 0 {
				b.tell(wire.Notes{Waiting: untold})
			}
		}
		if b.dispatch(users) != nil {
			w.scan.Poke()
		}
	}
}

// dispatch gives each queue to the forwarder for its home. One that starts later begins with a scan.
func (b *Bridge) dispatch(users []proto.ID) error {
	forwarders := b.forwarders()
	// A forwarder checks the home of what it has just sent, so a busy queue is looked up once.
	users = slices.DeleteFunc(users, func(user proto.ID) bool {
		return slices.ContainsFunc(forwarders, func(f *forwarder) bool { return f.backlog.renew(user) })
	})
	if len(forwarders) == 0 || len(users) == 0 {
		return nil
	}
	homes, err := b.opts.DB.Homes(b.ctx, tagsOf(users))
	for i := range homes {
		for _, f := range forwarders {
			if homes[i].At(f.number) {
				f.backlog.add(users[i])
			}
		}
	}
	return err
}

func (b *Bridge) keepScanning() {
	for {
		pause := scanPause
		b.waiting.scansBegun.Add(1)
		if b.scan() != nil {
			pause = failedScanPause
			b.waiting.scan.Poke()
		}
		b.waiting.scansEnded.Add(1)
		if !b.sleep(b.ctx, pause) || !b.await(b.ctx, b.waiting.scan, scanEvery) {
			return
		}
	}
}

func (b *Bridge) scan() (err error) {
	w := &b.waiting
	w.mu.Lock()
	if w.stale == nil {
		w.stale, w.known = w.known, map[store.Tag]proto.ID{}
		for user := range w.fresh {
			w.rememberLocked(user)
		}
	}
	w.mu.Unlock()
	for _, tier := range b.opts.Tiers {
		err = errors.Join(err, tier.Recipients(b.ctx, func(users []proto.ID) error {
			w.mu.Lock()
			for _, user := range users {
				w.rememberLocked(user)
			}
			w.mu.Unlock()
			return b.dispatch(users)
		}))
	}
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stale = nil
	return nil
}
