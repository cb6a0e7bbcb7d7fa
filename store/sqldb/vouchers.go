package sqldb

import "context"

// Spend implements store.Vouchers. The mark still holds in the second in which the voucher expires.
func (db *DB) Spend(ctx context.Context, voucher [32]byte, expires int64) (bool, error) {
	return db.changes(ctx, `INSERT INTO vouchers VALUES ($1, $2)
		ON CONFLICT (id) DO UPDATE SET expires = $2 WHERE vouchers.expires < $3 RETURNING 1`, voucher[:], expires, db.now())
}

// Refund implements store.Vouchers.
func (db *DB) Refund(ctx context.Context, voucher [32]byte) error {
	return db.exec(ctx, `DELETE FROM vouchers WHERE id = $1`, voucher[:])
}

// expireVouchers is a chore.
func expireVouchers(l *ledger) (more bool, err error) {
	l.query(`DELETE FROM vouchers WHERE expires < $1 AND id IN (SELECT id FROM vouchers WHERE expires < $1 LIMIT $2) RETURNING 1`,
		found(&more), l.now, choreRows)
	err = l.wait()
	return more, err
}
