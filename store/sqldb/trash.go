package sqldb

import (
	"context"
	"math"

	"wiltkey-relay/store"
)

// Deleting a row from the middle of a table makes SQLite rewrite the pages on both sides too. So
// a small parcel that has been delivered only loses its label, and waits in the trash for the next
// sweep, which deletes its neighbours with it and writes each page once.
const (
	maxTrashedWeight = 16 << 10
	// maxTrashWeight keeps the sweep short. While the trash is full, parcels are deleted at once.
	maxTrashWeight = 64 << 20
)

// notInTrash is a condition on parcels.
const notInTrash = ` NOT EXISTS (SELECT 1 FROM trash WHERE trash.id = parcels.id) `

// discard deletes a parcel that has no label any more, now or at the next sweep.
func (l *ledger) discard(p label) {
	if l.mayTrash && p.kind == store.Message && p.weight <= maxTrashedWeight && l.totals.trash < maxTrashWeight {
		l.totals.trash += p.weight
		l.exec(`INSERT INTO trash VALUES ($1, $2)`, p.id, p.weight)
	} else {
		deleteParcel(l, p.id)
	}
}

// emptyTrash is a chore.
func emptyTrash(l *ledger) (more bool, err error) {
	var last, weight int64
	l.query(`SELECT id, weight FROM trash ORDER BY id`, func(r row) error {
		last, weight = r.int(0), weight+r.int(1)
		if more = weight >= choreWeight; more {
			return errEnough
		}
		return nil
	})
	if err := l.wait(); err != nil || weight == 0 {
		return false, err
	}
	l.totals.trash -= weight
	l.exec(`DELETE FROM parcels WHERE id IN (SELECT id FROM trash WHERE id <= $1)`, last)
	l.exec(`DELETE FROM trash WHERE id <= $1`, last)
	return more, nil
}

// closeTrash empties the trash for good.
func (db *DB) closeTrash() error {
	if !db.mayTrash.Swap(false) {
		return nil
	}
	_, err := db.work(context.Background(), []chore{emptyTrash}, math.MaxInt64)
	return err
}
