package sqldb

import (
	"bytes"
	"context"
	"slices"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Peer implements store.Peers.
func (db *DB) Peer(ctx context.Context, key []byte) (store.Peer, error) {
	var number int64
	err := db.write(ctx, func(t tx) error {
		lockHomes(t, new(int64))
		t.exec(`INSERT INTO peers (number, public_key) VALUES ((SELECT max(number) + 1 FROM peers), $1) ON CONFLICT DO NOTHING`, key)
		t.query(`SELECT number FROM peers WHERE public_key = $1`, intInto(&number), key)
		return nil
	})
	return store.Peer(number), err
}

// Cursor implements store.Peers.
func (db *DB) Cursor(ctx context.Context, peer store.Peer) (version int64, err error) {
	err = db.get(ctx, `SELECT known_version FROM peers WHERE number = $1`, intInto(&version), int64(peer))
	return version, err
}

// SetCursor implements store.Peers.
func (db *DB) SetCursor(ctx context.Context, peer store.Peer, version int64) error {
	return db.exec(ctx, `UPDATE peers SET known_version = $2 WHERE number = $1`, int64(peer), version)
}

// Lease implements store.Peers.
func (db *DB) Lease(ctx context.Context, peer store.Peer, node, until int64) (bool, error) {
	return db.changes(ctx, `UPDATE peers SET node = $2, node_until = $3 WHERE number = $1 AND (node = $2 OR node_until <= $4) RETURNING 1`,
		int64(peer), node, until, db.now())
}

// Carry implements store.Peers.
func (db *DB) Carry(ctx context.Context, peer store.Peer, tags []store.Tag, until int64) (homes []store.Home, noted []bool, err error) {
	err = db.write(ctx, func(t tx) error {
		lockHomes(t, new(int64))
		t.exec(`DELETE FROM carrying WHERE peer = $1`, int64(peer))
		elsewhere := db.readCarried(t)
		homes, noted = db.readHomes(t, tags), make([]bool, len(tags))
		if err := t.wait(); err != nil {
			return err
		}
		var note []byte
		for i, tag := range tags {
			if noted[i] = homes[i].At(peer) && elsewhere[tag] == store.Here; noted[i] {
				note = append(note, tag[:]...)
			}
		}
		if note != nil {
			t.exec(`INSERT INTO carrying VALUES ($1, $2, $3)`, int64(peer), until, note)
		}
		return nil
	})
	return homes, noted, err
}

func (db *DB) readCarried(t tx) map[store.Tag]store.Peer {
	carried := map[store.Tag]store.Peer{}
	t.query(`SELECT peer, tags FROM carrying WHERE expires > $1`, func(r row) error {
		peer := store.Peer(r.int(0))
		for tag := range slices.Chunk(r.bytes(1), len(store.Tag{})) {
			carried[store.Tag(tag)] = peer
		}
		return nil
	}, db.now())
	return carried
}

// Carried implements store.Peers.
func (db *DB) Carried(ctx context.Context) (carried map[store.Tag]store.Peer, err error) {
	err = db.read(ctx, func(t tx) error {
		carried = db.readCarried(t)
		return nil
	})
	return carried, err
}

func receiptInto(receipt *store.Receipt, turn *int64) func(row) error {
	return func(r row) error {
		*receipt, *turn = store.Receipt{Pending: r.int(0) != 0, Letters: bytes.Clone(r.bytes(1))}, r.int(2)
		return nil
	}
}

// Receipt implements store.Peers.
func (db *DB) Receipt(ctx context.Context, peer store.Peer) (receipt store.Receipt, err error) {
	err = db.get(ctx, `SELECT pending, letters, turn FROM receipts WHERE peer = $1`, receiptInto(&receipt, new(int64)), int64(peer))
	return receipt, err
}

// TakeReceipt implements store.Peers.
func (db *DB) TakeReceipt(ctx context.Context, peer store.Peer) (receipt store.Receipt, turn int64, err error) {
	err = db.write(ctx, func(t tx) error {
		t.query(`INSERT INTO receipts VALUES ($1, 1, 0, 0, NULL) ON CONFLICT (peer) DO UPDATE SET turn = receipts.turn + 1
			RETURNING pending, letters, turn`, receiptInto(&receipt, &turn), int64(peer))
		return nil
	})
	return receipt, turn, err
}

// SetReceipt implements store.Peers. A receipt is kept for as long as any mail is.
func (db *DB) SetReceipt(ctx context.Context, peer store.Peer, turn int64, receipt store.Receipt) (bool, error) {
	var pending int64
	if receipt.Pending {
		pending = 1
	}
	return db.changes(ctx, `UPDATE receipts SET pending = $3, letters = $4, expires = $5 WHERE peer = $1 AND turn = $2 RETURNING 1`,
		int64(peer), turn, pending, receipt.Letters, db.now()+int64(proto.NukeHold/time.Second))
}

// expireBatches is a chore, for what a link that never came back has left.
func expireBatches(l *ledger) (more bool, err error) {
	l.exec(`DELETE FROM carrying WHERE expires <= $1`, l.now)
	l.exec(`UPDATE receipts SET pending = 0, letters = NULL WHERE expires <= $1 AND letters IS NOT NULL`, l.now)
	return false, nil
}
