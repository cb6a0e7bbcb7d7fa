package bridge

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	claimLasts = 30 * 24 * time.Hour
	// renewalGrain is all that a claim tells of a login at the relay that was the user's home already.
	renewalGrain = 24 * time.Hour
	// maxLogins bounds the logins that wait to be recorded, and those whose time is remembered.
	maxLogins = 32 << 10
)

// logins is what has happened to users here, and is not in their claims yet. It is safe for
// concurrent use, and its lock is taken under the router's.
type logins struct {
	news router.Bell
	// latest is when users last logged in, in Unix milliseconds. It settles a conflict after a link
	// was down, and is never stored.
	latest *lru.Cache[store.Tag, int64]

	mu sync.Mutex
	// unrecorded tells for each user whether they have logged in, or only had their block changed.
	unrecorded map[proto.ID]bool
}

func (l *logins) init() {
	l.latest, _ = lru.New[store.Tag, int64](maxLogins) // it fails only for no size
	l.news, l.unrecorded = router.NewBell(), map[proto.ID]bool{}
}

// Arrived implements router.Courier.
func (b *Bridge) Arrived(user proto.ID) { b.note(user, true) }

// Blocked implements router.Courier.
func (b *Bridge) Blocked(user proto.ID, _ int64) { b.note(user, false) }

func (b *Bridge) note(user proto.ID, login bool) {
	l := &b.logins
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unrecorded[user] || len(l.unrecorded) >= maxLogins {
		return
	}
	if l.unrecorded[user] = login; login {
		b.arrivals.begin(user)
	}
	l.news.Poke()
}

func (l *logins) take() map[proto.ID]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.unrecorded
	l.unrecorded = map[proto.ID]bool{}
	return taken
}

func (b *Bridge) keepRecording() {
	owed := map[proto.ID]bool{} // what the database has failed
	for pause := time.Hour; b.await(b.ctx, b.logins.news, pause); {
		taken := b.logins.take()
		for user, login := range taken {
			if login {
				b.logins.latest.Add(tagOf(user), b.router.Now().UnixMilli())
			}
			if len(owed) < 2*maxLogins {
				owed[user] = owed[user] || login
			}
		}
		moved := map[proto.ID]bool{}
		pause = retryEvery
		if b.record(b.ctx, owed, moved) == nil {
			owed, pause = map[proto.ID]bool{}, time.Hour
		}
		var newcomers []proto.ID
		for user, login := range taken {
			if login && moved[user] {
				newcomers = append(newcomers, user)
			} else if login {
				b.arrivals.settle(user)
			}
		}
		b.welcome(newcomers)
	}
}

// record brings the claims of users up to date, given whether each has logged in, and notes in
// moved whose home has changed. Most logins change nothing, and write nothing.
func (b *Bridge) record(ctx context.Context, users, moved map[proto.ID]bool) error {
	for ids := range slices.Chunk(slices.Collect(maps.Keys(users)), wire.MaxTags) {
		tags, now := tagsOf(ids), b.router.Now()
		standings, err := b.opts.DB.Standings(ctx, ids)
		if err != nil {
			return err
		}
		homes, err := b.opts.DB.Homes(ctx, tags)
		if err != nil {
			return err
		}
		change := func(i int, home *store.Home) {
			if users[ids[i]] {
				moved[ids[i]] = b.isMove(home, now)
				claimLogin(home, ids[i], now)
			}
			if home.At(store.Here) {
				if home.BlockedUntil = standings[i].BlockedUntil; home.BlockedUntil <= now.Unix() {
					home.BlockedUntil = 0
				}
			}
		}
		differs, blocked := false, map[proto.ID]bool{}
		for i, home := range homes {
			change(i, &home)
			if differs = differs || home != homes[i]; home.BlockedUntil != homes[i].BlockedUntil {
				blocked[ids[i]] = false
			}
		}
		if !differs {
			continue
		}
		if err := b.opts.DB.ChangeHomes(ctx, tags, change); err != nil {
			return err
		}
		if b.announce(); len(blocked) == 0 {
			continue
		}
		// A block may have been lifted since it was read, and that have been recorded first.
		b.loadBlocks(ctx)
		if err := b.record(ctx, blocked, nil); err != nil {
			return err
		}
	}
	return nil
}

// isMove tells whether a login must wait for a handover. In a cluster, another node may have made
// the claim and still be waiting.
func (b *Bridge) isMove(home *store.Home, now time.Time) bool {
	return !home.At(store.Here) || b.opts.Cluster != nil && now.Sub(time.UnixMilli(home.Stamp)) < handoverTime
}

// claimLogin makes this relay a user's home. A move outbids the known claim whatever the clocks say.
func claimLogin(home *store.Home, id proto.ID, now time.Time) {
	stamp := max(now.UnixMilli(), home.Stamp+1)
	if home.At(store.Here) {
		stamp = max(now.Truncate(renewalGrain).UnixMilli(), home.Stamp)
	}
	home.Peer, home.ID = store.Here, id
	setStamp(home, stamp)
}

func setStamp(home *store.Home, stamp int64) {
	home.Stamp, home.Lapses = stamp, stamp/1000+seconds(claimLasts)
}
