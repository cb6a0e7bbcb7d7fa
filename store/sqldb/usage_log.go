package sqldb

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
)

// A commit appends its new balances to usage_log as one row, and a rota folds them into usage. Each
// sweep folds all, since the log tells of mail that has gone.
const (
	// loggedRound is the entries of one round of the rota, and so the length of the log. About half of
	// them are in memory: 4 MB, if no account repeats. Once read again the log is there whole, and may
	// grow to two rounds.
	loggedRound = 128 << 10
	// A sweep folds so many accounts in one transaction. It takes more a few sectors at a time.
	foldedAtOnce, sectorsAtOnce = 4 << 10, 8
)

var errDamagedLog = errors.New("a row of usage_log is damaged")

// usageLog is what the table holds and usage may lack. It is changed ahead of the commit, and belongs
// to whoever holds the writer.
type usageLog struct {
	// Of the last row, or 0. After a rollback the table has another stamp.
	id, stamp int64
	balances  [sectors]map[accountKey]balance
	rota      rota // by the id of rows
}

func (u *usageLog) get(key accountKey) (b balance, logged bool) {
	b, logged = u.balances[key.sector()][key]
	return b, logged
}

func (u *usageLog) set(key accountKey, b balance) {
	sector := &u.balances[key.sector()]
	if *sector == nil {
		*sector = map[accountKey]balance{}
	}
	(*sector)[key] = b
}

func (u *usageLog) accounts() (n int) {
	for _, sector := range u.balances {
		n += len(sector)
	}
	return n
}

// catchUp reads the table again, unless it is as it was left. Entries that were folded do no harm:
// rows leave oldest first, so an account's latest is never older than its row in usage.
func (u *usageLog) catchUp(t tx) error {
	var stamp int64
	t.query(`SELECT stamp FROM usage_log ORDER BY id DESC LIMIT 1`, intInto(&stamp))
	if err := t.wait(); err != nil || stamp == u.stamp {
		return err
	}
	read := &usageLog{stamp: stamp}
	read.rota.owed = -loggedRound // A new rota frees no row for a round, so a longer log hurries it.
	t.query(`SELECT id, entries FROM usage_log ORDER BY id`, func(r row) error {
		read.id = r.int(0)
		return read.replay(r.bytes(1))
	})
	if err := t.wait(); err != nil {
		return err
	}
	read.rota.owed = max(read.rota.owed, 0)
	*u = *read
	return nil
}

// An entry is an account's key in eight bytes, and then its balance in three varints.
func appendEntry(entries []byte, key accountKey, b balance) []byte {
	entries = binary.BigEndian.AppendUint64(entries, uint64(key))
	for _, n := range [...]int64{b.Messages, b.Bytes, int64(b.lastSeq)} {
		entries = binary.AppendVarint(entries, n)
	}
	return entries
}

func (u *usageLog) replay(entries []byte) error {
	for ; len(entries) > 0; u.rota.owed++ {
		if len(entries) < 8 {
			return errDamagedLog
		}
		key := accountKey(binary.BigEndian.Uint64(entries))
		entries = entries[8:]
		var b balance
		for _, field := range [...]*int64{&b.Messages, &b.Bytes, (*int64)(&b.lastSeq)} {
			var n int
			if *field, n = binary.Varint(entries); n <= 0 {
				return errDamagedLog
			}
			entries = entries[n:]
		}
		u.set(key, b)
	}
	return nil
}

// record stores the balances of those accounts that were touched. The log must have caught up.
func (u *usageLog) record(t tx, accounts []*account) {
	const usualEntry = 24
	var n int64
	entries := t.buffer(usualEntry * len(accounts))
	for _, a := range accounts {
		if a.touched {
			b := a.balance()
			u.set(a.key, b)
			entries, n = appendEntry(entries, a.key, b), n+1
		}
	}
	if n > 0 {
		u.advance(t, entries, u.rota.due(n, loggedRound))
	}
}

// advance appends a row, and gives some sectors their turn. Even an empty row is needed, for its stamp.
func (u *usageLog) advance(t tx, entries []byte, turns int) {
	u.id, u.stamp = u.id+1, rand.Int64()|1 // before any statement, which may panic
	t.exec(`INSERT INTO usage_log VALUES ($1, $2, $3)`, u.id, u.stamp, entries)
	if turns == 0 {
		return
	}
	for range turns {
		sector := &u.balances[u.rota.turn(u.id)]
		for _, key := range slices.Sorted(maps.Keys(*sector)) {
			(*sector)[key].write(t, key)
		}
		*sector = nil
	}
	if u.accounts() > 0 {
		t.exec(`DELETE FROM usage_log WHERE id <= $1`, u.rota.written())
		return
	}
	t.exec(`DELETE FROM usage_log`)
	*u = usageLog{}
}

// fold empties the log into usage, or if it is long and may be taken in parts, folds a part.
func (u *usageLog) fold(t tx, inParts bool) (more bool, err error) {
	if err := u.catchUp(t); err != nil || u.stamp == 0 {
		return false, err
	}
	turns := sectors
	if inParts && u.accounts() > foldedAtOnce {
		turns = sectorsAtOnce
	}
	u.advance(t, []byte{}, turns)
	return u.stamp != 0, nil
}

// foldUsageLog takes the accounts of deleted mail out of the log. Commits pass between its parts,
// and after a round it takes what they have brought at once.
func (db *DB) foldUsageLog(ctx context.Context) (err error) {
	for turns, more := 0, db.usageLog != nil; more && err == nil; turns += sectorsAtOnce {
		err = db.write(ctx, func(t tx) (err error) {
			more, err = db.usageLog.fold(t, turns < sectors)
			return err
		})
	}
	return err
}
