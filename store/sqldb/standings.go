package sqldb

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// dropStranger deletes a standing that says nothing. It follows every change that may clear a field.
const dropStranger = `DELETE FROM standings WHERE id = $1 AND blocked_until = 0 AND plus_until = 0 AND access = 0`

// Standings implements store.Standings.
func (db *DB) Standings(ctx context.Context, ids []proto.ID) ([]store.Standing, error) {
	standings := make([]store.Standing, len(ids))
	err := db.read(ctx, func(t tx) error {
		for i := range ids {
			readStanding(t, &ids[i], &standings[i])
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return standings, nil
}

func readStanding(t tx, id *proto.ID, into *store.Standing) {
	t.query(`SELECT blocked_until, plus_until, access FROM standings WHERE id = $1`, func(r row) error {
		*into = store.Standing{BlockedUntil: r.int(0), PlusUntil: r.int(1), Access: store.Decisions(r.int(2)).Access()}
		return nil
	}, id[:])
}

// Block implements store.Standings.
func (db *DB) Block(ctx context.Context, until int64, ids ...proto.ID) error {
	return db.withLedger(ctx, func(l *ledger) error { // whose lock keeps two such calls from deadlocking
		for i := range ids {
			l.exec(`INSERT INTO standings (id, blocked_until) VALUES ($1, $2)
				ON CONFLICT (id) DO UPDATE SET blocked_until = $2 WHERE standings.blocked_until <= $3`, ids[i][:], until, l.now)
		}
		return nil
	})
}

// Unblock implements store.Standings.
func (db *DB) Unblock(ctx context.Context, id proto.ID) error {
	return db.write(ctx, func(t tx) error {
		unblock(t, id[:])
		return nil
	})
}

func unblock(t tx, id []byte) {
	t.exec(`UPDATE standings SET blocked_until = 0 WHERE id = $1`, id)
	t.exec(dropStranger, id)
}

// UnblockIfDelivered implements store.Standings.
func (db *DB) UnblockIfDelivered(ctx context.Context, id proto.ID) (bool, error) {
	var nukeWaits bool
	err := db.withLedger(ctx, func(l *ledger) error { // whose lock keeps a new nuke out meanwhile
		l.query(`SELECT 1 `+singles+`AND kind = $4 LIMIT 1`, found(&nukeWaits), db.whose(id, l.now, int64(store.Nuke))...)
		err := l.wait()
		if err == nil && !nukeWaits {
			unblock(l, id[:])
		}
		return err
	})
	return err == nil && !nukeWaits, err
}

// expireBlocks is a chore.
func expireBlocks(l *ledger) (more bool, err error) {
	var ids [][]byte
	l.query(`UPDATE standings SET blocked_until = 0 WHERE blocked_until <= $1 AND id IN
		(SELECT id FROM standings WHERE blocked_until > 0 AND blocked_until <= $1 LIMIT $2) RETURNING id`, func(r row) error {
		ids = append(ids, append([]byte(nil), r.bytes(0)...))
		return nil
	}, l.now, choreRows)
	err = l.wait()
	for _, id := range ids {
		l.exec(dropStranger, id)
	}
	return len(ids) > 0, err
}
