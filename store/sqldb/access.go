package sqldb

import (
	"bytes"
	"context"
	"crypto/rand"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Decide makes or withdraws one decision about an identity, and returns those that held before.
func (db *DB) Decide(ctx context.Context, id proto.ID, decision store.Access, holds bool) (store.Decisions, error) {
	var before, add int64
	if holds {
		add = int64(decision)
	}
	err := db.write(ctx, func(t tx) error {
		newAccessEpoch(t)
		t.query(`SELECT access FROM standings WHERE id = $1`, intInto(&before), id[:])
		t.exec(`INSERT INTO standings (id, access) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET access = (standings.access & $3) | $2`, id[:], add, ^int64(decision))
		t.exec(dropStranger, id[:])
		return nil
	})
	return store.Decisions(before), err
}

func newAccessEpoch(t tx) {
	t.exec(`INSERT INTO secrets VALUES ('access epoch', $1) ON CONFLICT (name) DO UPDATE SET value = $1`, []byte(rand.Text()))
}

// AccessEpoch returns a value that changes with each Decide, on whichever node.
func (db *DB) AccessEpoch(ctx context.Context) (epoch []byte, err error) {
	err = db.get(ctx, `SELECT value FROM secrets WHERE name = 'access epoch'`, func(r row) error {
		epoch = bytes.Clone(r.bytes(0))
		return nil
	})
	return epoch, err
}

// WithStanding lists the identities that are no strangers, and whose Access is at least this one.
func (db *DB) WithStanding(ctx context.Context, least store.Access) (ids []proto.ID, err error) {
	err = db.get(ctx, `SELECT id FROM standings WHERE access >= $1`, func(r row) error {
		ids = append(ids, idOf(r, 0))
		return nil
	}, int64(least))
	return ids, err
}
