package sqldb

import (
	"context"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// revocationLife is how long, in seconds, a replaced purchase is refused whatever Google says of
// it. It outlasts a yearly subscription.
const revocationLife = 400 * 24 * 60 * 60

// RecordPurchase implements store.Purchases.
func (db *DB) RecordPurchase(ctx context.Context, p store.Purchase) (granted bool, concerned []proto.ID, err error) {
	err = db.withLedger(ctx, func(l *ledger) error {
		granted, concerned = false, nil
		l.query(`DELETE FROM purchases WHERE id IN ($1, $2) AND owner IS NOT NULL RETURNING owner`, idsInto(&concerned), p.Hash[:], p.Replaces[:])
		if p.Replaces != (store.PurchaseHash{}) {
			l.exec(`INSERT INTO purchases VALUES ($1, NULL, $2) ON CONFLICT (id) DO NOTHING`, p.Replaces[:], l.now+revocationLife)
		}
		if p.Expires > l.now {
			l.query(insertPurchase, found(&granted), p.Hash[:], p.Owner[:], p.Expires)
		}
		if err := l.wait(); err != nil {
			return err
		}
		if granted && !slices.Contains(concerned, p.Owner) {
			concerned = append(concerned, p.Owner)
		}
		for _, id := range concerned {
			derivePlus(l, id)
		}
		return nil
	})
	if err != nil {
		return false, nil, err
	}
	return granted, concerned, nil
}

const insertPurchase = `INSERT INTO purchases VALUES ($1, $2, $3) ON CONFLICT (id) DO NOTHING RETURNING 1`

// ImportPurchase stores a purchase that is not known yet, and ignores p.Replaces.
func (db *DB) ImportPurchase(ctx context.Context, p store.Purchase) error {
	return db.withLedger(ctx, func(l *ledger) error {
		l.query(insertPurchase, found(new(bool)), p.Hash[:], p.Owner[:], p.Expires)
		derivePlus(l, p.Owner)
		return nil
	})
}

// derivePlus brings a standing into line with the user's purchases.
func derivePlus(l *ledger, id proto.ID) {
	l.exec(`INSERT INTO standings (id, plus_until) VALUES ($1, (SELECT coalesce(max(expires), 0) FROM purchases WHERE owner = $1))
		ON CONFLICT (id) DO UPDATE SET plus_until = excluded.plus_until`, id[:])
	l.exec(dropStranger, id[:])
}

// expirePurchases is a chore.
func expirePurchases(l *ledger) (more bool, err error) {
	var owners []proto.ID
	collect := idsInto(&owners)
	l.query(`DELETE FROM purchases WHERE id IN (SELECT id FROM purchases WHERE expires <= $1 LIMIT $2) RETURNING owner`, func(r row) error {
		more = true
		return collect(r)
	}, l.now, choreRows)
	err = l.wait()
	for _, id := range owners {
		derivePlus(l, id)
	}
	return more, err
}
