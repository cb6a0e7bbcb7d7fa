package sqldb

import (
	"context"

	"wiltkey-relay/store"
)

// body is a row of bodies: a file, or the envelope of a broadcast. Claims may be noted before the
// row is read.
type body struct {
	id                store.BodyID
	exists, isFile    bool
	account           accountKey
	size, footprint   int64
	claims, newClaims int64
	reservedUntil     int64
}

// body returns a body, whose row is known after the next load.
func (l *ledger) body(id store.BodyID) *body {
	b := l.bodies[id]
	if b == nil {
		b = &body{id: id}
		l.bodies[id] = b
		l.unreadBodies = append(l.unreadBodies, b)
	}
	return b
}

func (b *body) read(t tx) {
	t.query(`SELECT is_file, account, size, footprint, claims, reserved_until FROM bodies WHERE id = $1`, func(r row) error {
		b.exists, b.isFile, b.account = true, r.int(0) != 0, accountKey(r.int(1))
		b.size, b.footprint, b.claims, b.reservedUntil = r.int(2), r.int(3), r.int(4), r.int(5)
		return nil
	}, b.id[:])
}

func (b *body) claimable(now int64) bool {
	return b.isFile && (b.claims+b.newClaims > 0 || b.reservedUntil > now)
}

// create stores a body whose fields are set, and charges for it.
func (b *body) create(l *ledger) {
	var isFile int64
	if b.isFile {
		isFile = 1
	}
	b.exists = true
	l.account(b.account).add(0, b.size)
	l.totals.used += b.footprint
	l.exec(`INSERT INTO bodies VALUES ($1, $2, $3, $4, $5, 0, $6)`, b.id[:], isFile, int64(b.account), b.size, b.footprint, b.reservedUntil)
}

// createEnvelope stores the envelope that the letters of a broadcast share.
func (b *body) createEnvelope(l *ledger, letter *store.Letter, payer *account) {
	b.account, b.size, b.footprint = payer.key, letter.Size, envelopeFootprint(letter)
	b.create(l)
	l.exec(`INSERT INTO envelopes VALUES ($1, $2)`, b.id[:], notNull(letter.Envelope))
}

func (b *body) delete(l *ledger) {
	b.exists = false
	l.account(b.account).add(0, -b.size)
	l.totals.used -= b.footprint
	l.exec(`DELETE FROM bodies WHERE id = $1`, b.id[:])
}

func (b *body) save(l *ledger) {
	switch claims := b.claims + b.newClaims; {
	case !b.exists:
	case claims == 0 && !b.isFile:
		b.delete(l)
		l.exec(`DELETE FROM envelopes WHERE body = $1`, b.id[:])
	case b.newClaims != 0:
		l.exec(`UPDATE bodies SET claims = $2 WHERE id = $1`, b.id[:], claims)
	}
}

// Reserve implements store.Bodies. Reserving a body again changes nothing.
func (db *DB) Reserve(ctx context.Context, r store.Reservation) error {
	return db.refusable(ctx, func(l *ledger) (refusal, err error) {
		b, files := l.body(r.Body), l.account(l.salt.files(&r.Payer))
		switch err := l.load(); {
		case err != nil, b.exists:
			return nil, err
		case files.usage().Bytes+r.Size > r.Allowance:
			return store.ErrFilesFull, nil
		case !l.hasSpareRoom(r.Size):
			return store.ErrStorageFull, nil
		}
		b.isFile, b.account, b.size, b.footprint, b.reservedUntil = true, files.key, r.Size, r.Size, r.Until
		b.create(l)
		return nil, nil
	})
}

// Release implements store.Bodies.
func (db *DB) Release(ctx context.Context, id store.BodyID) error {
	return db.withLedger(ctx, func(l *ledger) error {
		l.exec(`UPDATE bodies SET reserved_until = 0 WHERE id = $1`, id[:])
		return nil
	})
}

// Unclaimed implements store.Bodies.
func (db *DB) Unclaimed(ctx context.Context, limit int) (ids []store.BodyID, err error) {
	err = db.withLedger(ctx, func(l *ledger) error {
		ids = nil
		// Ending lapsed reservations for good keeps a node with a slower clock from claiming them.
		l.exec(`UPDATE bodies SET reserved_until = 0 WHERE claims = 0 AND reserved_until BETWEEN 1 AND $1`, l.now)
		l.query(`SELECT id FROM bodies WHERE claims = 0 AND reserved_until = 0 LIMIT $1`, func(r row) error {
			var id store.BodyID
			copy(id[:], r.bytes(0))
			ids = append(ids, id)
			return nil
		}, int64(max(limit, 0)))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return ids, nil
}

// Forget implements store.Bodies. A body that is still claimed is kept.
func (db *DB) Forget(ctx context.Context, id store.BodyID) error {
	return db.withLedger(ctx, func(l *ledger) error {
		b := l.body(id)
		err := l.load()
		if err == nil && b.isFile && b.claims == 0 {
			b.delete(l)
		}
		return err
	})
}

// Known implements store.Bodies.
func (db *DB) Known(ctx context.Context, id store.BodyID) (known bool, err error) {
	err = db.get(ctx, `SELECT 1 FROM bodies WHERE id = $1 AND is_file = 1`, found(&known), id[:])
	return known, err
}
