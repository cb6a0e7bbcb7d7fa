package sqldb

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// account is what waits in a share or a queue, or from a payer. Changes may be noted before its
// balance is read.
type account struct {
	key     accountKey
	stored  balance
	change  store.Usage
	latest  store.Seq // of the letters that a queue has gained
	touched bool
}

func (a *account) usage() store.Usage { return a.stored.Plus(a.change) }

func (a *account) add(messages, bytes int64) {
	a.change, a.touched = a.change.Plus(store.Usage{Messages: messages, Bytes: bytes}), true
}

func (a *account) balance() balance {
	if a.usage() == (store.Usage{}) {
		return balance{}
	}
	return balance{a.usage(), max(a.stored.lastSeq, a.latest)}
}

// save writes straight to usage. A plain UPDATE spares Postgres the row lock of an upsert.
func (a *account) save(t tx) {
	switch b, none := a.balance(), (balance{}); {
	case !a.touched:
	case a.stored == none || b == none:
		b.write(t, a.key)
	default:
		t.exec(`UPDATE usage SET messages = $2, bytes = $3, last_seq = $4 WHERE account = $1`, int64(a.key), b.Messages, b.Bytes, int64(b.lastSeq))
	}
}

// balance is a row of usage. That of an empty account is zero, and has no row.
type balance struct {
	store.Usage
	lastSeq store.Seq
}

func (b *balance) read(t tx, key accountKey) {
	t.query(`SELECT messages, bytes, last_seq FROM usage WHERE account = $1`, func(r row) error {
		*b = balance{store.Usage{Messages: r.int(0), Bytes: r.int(1)}, store.Seq(r.int(2))}
		return nil
	}, int64(key))
}

func (b balance) write(t tx, key accountKey) {
	if b == (balance{}) {
		t.exec(`DELETE FROM usage WHERE account = $1`, int64(key))
		return
	}
	t.exec(`INSERT INTO usage VALUES ($1, $2, $3, $4) ON CONFLICT (account) DO UPDATE SET messages = $2, bytes = $3, last_seq = $4`,
		int64(key), b.Messages, b.Bytes, int64(b.lastSeq))
}

// accountKey names a row of usage. It is a salted hash, which keeps indexes small although senders
// may invent any recipient id. Keys that collide by chance share a quota, and never mail.
type accountKey int64

// salt is made once for each database.
type salt [16]byte

func (db *DB) loadSalt(t tx) error {
	s := new(salt)
	_, _ = rand.Read(s[:]) // never fails
	value, err := secret(t, "account salt", s[:])
	if err == nil {
		copy(s[:], value)
		db.salt.Store(s)
	}
	return err
}

func (s *salt) hash(purpose byte, id *proto.ID, within accountKey) accountKey {
	var text [len(s) + len(id) + 1 + 8]byte
	n := copy(text[:], s[:])
	n += copy(text[n:], id[:])
	text[n] = purpose
	n++
	if within != 0 {
		binary.BigEndian.PutUint64(text[n:], uint64(within))
		n += 8
	}
	sum := sha256.Sum256(text[:n])
	return accountKey(binary.BigEndian.Uint64(sum[:]))
}

func (s *salt) queue(recipient *proto.ID) accountKey { return s.hash('q', recipient, 0) }
func (s *salt) payer(payer *proto.ID) accountKey     { return s.hash('p', payer, 0) }
func (s *salt) files(payer *proto.ID) accountKey     { return s.hash('f', payer, 0) }

// share starts with the bits of its queue, which puts both on one page of the table.
func (s *salt) share(queue accountKey, sender *proto.ID) accountKey {
	const own = 1<<44 - 1
	return queue&^own | s.hash('s', sender, queue)&own
}

// queueOf may only be called within the engine's work, when the salt is known.
func (db *DB) queueOf(recipient proto.ID) int64 { return int64(db.salt.Load().queue(&recipient)) }
