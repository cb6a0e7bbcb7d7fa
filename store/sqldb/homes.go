package sqldb

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func init() { chores = append(chores, expireHomes, expireBatches) }

const selectHomes = `SELECT tag, peer, id, stamp, lapses, blocked_until, version FROM homes `

func homeOf(r row) store.Home {
	h := store.Home{Peer: store.Peer(r.int(1)), Stamp: r.int(3), Lapses: r.int(4), BlockedUntil: r.int(5), Version: r.int(6)}
	copy(h.Tag[:], r.bytes(0))
	copy(h.ID[:], r.bytes(2))
	return h
}

func homesInto(homes *[]store.Home) func(row) error {
	*homes = nil
	return func(r row) error {
		*homes = append(*homes, homeOf(r))
		return nil
	}
}

// readHomes returns homes that are filled in by the next wait.
func (db *DB) readHomes(t tx, tags []store.Tag) []store.Home {
	homes, now := make([]store.Home, len(tags)), db.now()
	for i := range tags {
		t.query(selectHomes+`WHERE tag = $1 AND lapses > $2`, func(r row) error {
			homes[i] = homeOf(r)
			return nil
		}, tags[i][:], now)
	}
	return homes
}

// lockHomes makes the transactions of all nodes follow one another, and reads the latest version.
func lockHomes(t tx, version *int64) {
	t.query(`SELECT known_version FROM peers WHERE number = 0 FOR UPDATE`, intInto(version))
}

// Homes implements store.Homes.
func (db *DB) Homes(ctx context.Context, tags []store.Tag) (homes []store.Home, err error) {
	err = db.read(ctx, func(t tx) error {
		homes = db.readHomes(t, tags)
		return nil
	})
	return homes, err
}

// ChangeHomes implements store.Homes.
func (db *DB) ChangeHomes(ctx context.Context, tags []store.Tag, change func(int, *store.Home)) error {
	return db.write(ctx, func(t tx) error {
		var latest int64
		lockHomes(t, &latest)
		homes := db.readHomes(t, tags)
		if err := t.wait(); err != nil {
			return err
		}
		version, changed := latest, map[store.Tag]*store.Home{}
		for i := range homes {
			h := &homes[i]
			if earlier := changed[tags[i]]; earlier != nil {
				*h = *earlier
			}
			was := *h
			if change(i, h); *h == was {
				continue
			}
			if h.Tag, changed[tags[i]] = tags[i], h; h.At(store.Here) {
				version++
				h.Version = version
			}
			saveHome(t, h)
		}
		if version != latest {
			t.exec(`UPDATE peers SET known_version = $1 WHERE number = 0`, version)
		}
		return nil
	})
}

func saveHome(t tx, h *store.Home) {
	if !h.Known() {
		t.exec(`DELETE FROM homes WHERE tag = $1`, h.Tag[:])
		return
	}
	var id []byte
	if h.ID != (proto.ID{}) {
		id = h.ID[:]
	}
	t.exec(`INSERT INTO homes VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (tag) DO UPDATE SET peer = $2, id = $3, stamp = $4, lapses = $5, blocked_until = $6, version = $7`,
		h.Tag[:], int64(h.Peer), id, h.Stamp, h.Lapses, h.BlockedUntil, h.Version)
}

// SkipVersions implements store.Homes.
func (db *DB) SkipVersions(ctx context.Context, to int64) error {
	return db.exec(ctx, `UPDATE peers SET known_version = $1 WHERE number = 0 AND known_version < $1`, to)
}

// OwnClaims implements store.Homes.
func (db *DB) OwnClaims(ctx context.Context, after int64, limit int) (homes []store.Home, latest int64, err error) {
	err = db.read(ctx, func(t tx) error {
		t.query(`SELECT known_version FROM peers WHERE number = 0`, intInto(&latest))
		t.query(selectHomes+`WHERE peer = 0 AND version > $1 AND lapses > $2 ORDER BY version LIMIT $3`,
			homesInto(&homes), after, db.now(), int64(limit))
		return nil
	})
	return homes, latest, err
}

// BlockedAway implements store.Homes.
func (db *DB) BlockedAway(ctx context.Context, limit int) (homes []store.Home, err error) {
	err = db.read(ctx, func(t tx) error {
		t.query(selectHomes+`WHERE blocked_until > 0 AND blocked_until > $1 AND peer <> 0 LIMIT $2`, homesInto(&homes), db.now(), int64(limit))
		return nil
	})
	return homes, err
}

// CountClaims implements store.Homes.
func (db *DB) CountClaims(ctx context.Context, peer store.Peer) (count int64, err error) {
	err = db.get(ctx, `SELECT count(*) FROM homes WHERE peer = $1`, intInto(&count), int64(peer))
	return count, err
}

// expireHomes is a chore. It also forgets when a block was.
func expireHomes(l *ledger) (more bool, err error) {
	var lapsed, unblocked bool
	lockHomes(l, new(int64))
	l.query(`DELETE FROM homes WHERE tag IN (SELECT tag FROM homes WHERE lapses <= $1 LIMIT $2) RETURNING 1`,
		found(&lapsed), l.now, choreRows)
	l.query(`UPDATE homes SET blocked_until = 0 WHERE tag IN
		(SELECT tag FROM homes WHERE blocked_until > 0 AND blocked_until <= $1 LIMIT $2) RETURNING 1`, found(&unblocked), l.now, choreRows)
	err = l.wait()
	return lapsed || unblocked, err
}
