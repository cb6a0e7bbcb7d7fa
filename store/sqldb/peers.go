package sqldb

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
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

// Leaseholder implements store.Peers.
func (db *DB) Leaseholder(ctx context.Context, peer store.Peer) (node int64, err error) {
	err = db.get(ctx, `SELECT node FROM peers WHERE number = $1 AND node_until > $2`, intInto(&node), int64(peer), db.now())
	return node, err
}

// packLetters writes each recipient, and how many sequences follow.
func packLetters(letters []store.Removal) (data []byte) {
	for _, queue := range letters {
		data = binary.BigEndian.AppendUint32(append(data, queue.Recipient[:]...), uint32(len(queue.Seqs)))
		for _, seq := range queue.Seqs {
			data = binary.BigEndian.AppendUint64(data, uint64(seq))
		}
	}
	return data
}

// unpackLetters appends what packLetters has written.
func unpackLetters(letters []store.Removal, data []byte) ([]store.Removal, error) {
	const head, each = len(proto.ID{}) + 4, 8
	for len(data) > 0 {
		if len(data) < head || uint64(binary.BigEndian.Uint32(data[head-4:])) > uint64((len(data)-head)/each) {
			return nil, errors.New("a stored list of letters is cut short")
		}
		queue := store.Removal{Recipient: proto.ID(data), Seqs: make([]store.Seq, binary.BigEndian.Uint32(data[head-4:]))}
		data = data[head:]
		for i := range queue.Seqs {
			queue.Seqs[i], data = store.Seq(binary.BigEndian.Uint64(data)), data[each:]
		}
		letters = append(letters, queue)
	}
	return letters, nil
}

const insertCargo = `INSERT INTO cargoes VALUES ($1, $2, $3, $4)`

// Carry implements store.Peers.
func (db *DB) Carry(ctx context.Context, cargo store.Cargo, homes []store.Home) (noted []bool, err error) {
	tags := make([]store.Tag, len(homes))
	for i := range homes {
		tags[i] = homes[i].Tag
	}
	err = db.write(ctx, func(t tx) error {
		lockHomes(t, new(int64))
		t.exec(`DELETE FROM cargoes WHERE peer = $1`, int64(cargo.Peer))
		current := db.readHomes(t, tags)
		if err := t.wait(); err != nil {
			return err
		}
		var letters []store.Removal
		noted = make([]bool, len(homes))
		for i := range homes {
			if noted[i] = current[i] == homes[i]; noted[i] {
				letters = append(letters, cargo.Letters[i])
			}
		}
		t.exec(insertCargo, int64(cargo.Peer), cargo.Sent, cargo.Expires, packLetters(letters))
		return nil
	})
	return noted, err
}

// AddCargo implements store.Peers.
func (db *DB) AddCargo(ctx context.Context, cargo store.Cargo) error {
	return db.exec(ctx, insertCargo, int64(cargo.Peer), cargo.Sent, cargo.Expires, packLetters(cargo.Letters))
}

// DropCargo implements store.Peers.
func (db *DB) DropCargo(ctx context.Context, cargo store.Cargo) error {
	return db.exec(ctx, `DELETE FROM cargoes WHERE peer = $1 AND letters = $2`, int64(cargo.Peer), packLetters(cargo.Letters))
}

// Cargoes implements store.Peers.
func (db *DB) Cargoes(ctx context.Context) (cargoes []store.Cargo, err error) {
	err = db.read(ctx, func(t tx) error {
		cargoes = nil
		t.query(`SELECT peer, sent, expires, letters FROM cargoes WHERE expires > $1`, func(r row) error {
			letters, err := unpackLetters(nil, r.bytes(3))
			cargoes = append(cargoes, store.Cargo{Peer: store.Peer(r.int(0)), Sent: r.int(1), Expires: r.int(2), Letters: letters})
			return err
		}, db.now())
		return nil
	})
	return cargoes, err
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
func (db *DB) SetReceipt(ctx context.Context, peer store.Peer, turn int64, receipt store.Receipt) (set bool, err error) {
	var pending int64
	if receipt.Pending {
		pending = 1
	}
	err = db.write(ctx, func(t tx) error {
		t.query(`UPDATE receipts SET pending = $3, letters = $4, expires = $5 WHERE peer = $1 AND turn = $2 RETURNING 1`,
			found(&set), int64(peer), turn, pending, receipt.Letters, db.now()+int64(proto.NukeHold/time.Second))
		if t.wait() == nil && set {
			t.exec(`DELETE FROM removals WHERE peer = $1`, int64(peer))
		}
		return nil
	})
	return set, err
}

// NoteRemovals implements store.Peers. Mostly there is nothing to write.
func (db *DB) NoteRemovals(ctx context.Context, peer store.Peer, removals []store.Removal) error {
	var pending int64
	if err := db.get(ctx, `SELECT pending FROM receipts WHERE peer = $1`, intInto(&pending), int64(peer)); err != nil || pending == 0 {
		return err
	}
	return db.exec(ctx, `INSERT INTO removals VALUES ($1, $2)`, int64(peer), packLetters(removals))
}

// Removals implements store.Peers.
func (db *DB) Removals(ctx context.Context, peer store.Peer) (removals []store.Removal, err error) {
	err = db.get(ctx, `SELECT letters FROM removals WHERE peer = $1`, func(r row) (err error) {
		removals, err = unpackLetters(removals, r.bytes(0))
		return err
	}, int64(peer))
	return removals, err
}

// expireBatches is a chore, for what a link that never came back has left.
func expireBatches(l *ledger) (more bool, err error) {
	l.exec(`DELETE FROM cargoes WHERE expires <= $1`, l.now)
	l.exec(`UPDATE receipts SET pending = 0, letters = NULL WHERE expires <= $1 AND letters IS NOT NULL`, l.now)
	l.exec(`DELETE FROM removals WHERE peer IN (SELECT peer FROM receipts WHERE pending = 0)`)
	return false, nil
}
