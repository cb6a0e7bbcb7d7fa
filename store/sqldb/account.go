package sqldb

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"wiltkey-relay/proto"
)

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
