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

	mu         sync.Mutex
	unrecorded happenings

	// recording is held from taking happenings until they are recorded, or owed because the database has failed.
	recording sync.Mutex
	owed      happenings
}

// happenings has for each user the Unix millisecond of their login, or noLogin if only their block has changed.
type happenings map[proto.ID]int64

const noLogin = 0

func (l *logins) init() {
	l.latest, _ = lru.New[store.Tag, int64](maxLogins) // it fails only for no size
	l.news, l.unrecorded, l.owed = router.NewBell(), happenings{}, happenings{}
}

// Arrived implements router.Courier.
func (b *Bridge) Arrived(user proto.ID, at time.Time) { b.note(user, at.UnixMilli()) }

// Blocked implements router.Courier.
func (b *Bridge) Blocked(user proto.ID, _ int64) { b.note(user, noLogin) }

func (b *Bridge) note(user proto.ID, login int64) {
	l := &b.logins
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier, noted := l.unrecorded[user]
	if !noted && len(l.unrecorded) >= maxLogins {
		return
	}
	if l.unrecorded[user] = max(earlier, login); earlier == noLogin && login != noLogin {
		b.arrivals.begin(user)
	}
	l.news.Poke()
}

func (l *logins) take() happenings {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.unrecorded
	l.unrecorded = happenings{}
	return taken
}

func (b *Bridge) keepRecording() {
	for pause := time.Hour; b.await(b.ctx, b.logins.news, pause); {
		if pause = time.Hour; b.recordLogins() != nil {
			pause = retryEvery
		}
	}
}

// recordLogins returns once all that was noted before the call is in the claims, or has failed.
func (b *Bridge) recordLogins() error {
	l := &b.logins
	l.recording.Lock()
	defer l.recording.Unlock()
	taken := l.take()
	for user, login := range taken {
		if login != noLogin {
			l.latest.Add(tagOf(user), login)
		}
		if len(l.owed) < 2*maxLogins {
			l.owed[user] = max(l.owed[user], login)
		}
	}
	moved := map[proto.ID]bool{}
	err := b.record(b.ctx, l.owed, moved)
	if err == nil {
		l.owed = happenings{}
	}
	var newcomers []proto.ID
	for user, login := range taken {
		if login != noLogin && moved[user] {
			newcomers = append(newcomers, user)
		} else if login != noLogin {
			b.arrivals.settle(user)
		}
	}
	b.welcome(newcomers)
	return err
}

// record brings the claims of users up to date, and notes in moved whose home has changed. Most
// logins change nothing, and write nothing.
func (b *Bridge) record(ctx context.Context, users happenings, moved map[proto.ID]bool) error {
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
			if login := users[ids[i]]; login != noLogin {
				moved[ids[i]] = b.isMove(home, now)
				claimLogin(home, ids[i], time.UnixMilli(login))
			}
			if home.At(store.Here) {
				if home.BlockedUntil = standings[i].BlockedUntil; home.BlockedUntil <= now.Unix() {
					home.BlockedUntil = 0
				}
			}
		}
		differs, blocked := false, happenings{}
		for i, home := range homes {
			change(i, &home)
			if differs = differs || home != homes[i]; home.BlockedUntil != homes[i].BlockedUntil {
				blocked[ids[i]] = noLogin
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
func claimLogin(home *store.Home, id proto.ID, at time.Time) {
	stamp := max(at.UnixMilli(), home.Stamp+1)
	if home.At(store.Here) {
		stamp = max(at.Truncate(renewalGrain).UnixMilli(), home.Stamp)
	}
	home.Peer, home.ID = store.Here, id
	setStamp(home, stamp)
}

func setStamp(home *store.Home, stamp int64) {
	home.Stamp, home.Lapses = stamp, stamp/1000+seconds(claimLasts)
}
