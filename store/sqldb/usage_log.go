package sqldb

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
)

// The accounts of one commit lie all over usage. In a large table each has a page to itself, and
// SQLite writes a page whole. So a commit appends the new balances to usage_log as one row, and they
// are folded into usage later, when many share a page and most have changed many times.
//
// The log is folded at each sweep, and by the commit that would take it past one of these.
const (
	maxLoggedAccounts = 4 << 10  // bounds the memory, and how long a fold holds up other commits
	maxLoggedEntries  = 64 << 10 // bounds the work of reading the log again
)

var errDamagedLog = errors.New("a row of usage_log is damaged")

// usageLog is what the table holds. It is changed ahead of the commit, and belongs to whoever holds
// the writer.
type usageLog struct {
	// stamp is that of the last row, or 0. After a rollback, or a commit of another process, the
	// table has another.
	stamp    int64
	entries  int
	balances map[accountKey]balance
}

// catchUp reads the table again, unless it is as it was left.
func (u *usageLog) catchUp(t tx) error {
	var stamp int64
	t.query(`SELECT stamp FROM usage_log ORDER BY id DESC LIMIT 1`, intInto(&stamp))
	if err := t.wait(); err != nil || stamp == u.stamp {
		return err
	}
	read := usageLog{stamp: stamp, balances: map[accountKey]balance{}}
	t.query(`SELECT entries FROM usage_log ORDER BY id`, func(r row) error { return read.replay(r.bytes(0)) })
	if err := t.wait(); err != nil {
		return err
	}
	*u = read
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
	for ; len(entries) > 0; u.entries++ {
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
		u.balances[key] = b
	}
	return nil
}

// record stores the balances of those accounts that were touched. The log must have caught up.
func (u *usageLog) record(t tx, accounts []*account) {
	const usualEntry = 24
	if u.balances == nil {
		u.balances = map[accountKey]balance{}
	}
	entries := t.buffer(usualEntry * len(accounts))
	for _, a := range accounts {
		if a.touched {
			b := a.balance()
			entries, u.balances[a.key] = appendEntry(entries, a.key, b), b
			u.entries++
		}
	}
	if len(entries) == 0 {
		return
	}
	u.stamp = rand.Int64() | 1 // before any statement, which may panic
	if len(u.balances) > maxLoggedAccounts || u.entries > maxLoggedEntries {
		u.fold(t)
	} else {
		t.exec(`INSERT INTO usage_log VALUES (NULL, $1, $2)`, u.stamp, entries)
	}
}

// fold empties the log into usage. The log must have caught up.
func (u *usageLog) fold(t tx) {
	if len(u.balances) == 0 {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(u.balances)) {
		u.balances[key].write(t, key)
	}
	t.exec(`DELETE FROM usage_log`)
	*u = usageLog{}
}

// empty folds the log, whoever has written it.
func (u *usageLog) empty(t tx) error {
	err := u.catchUp(t)
	if err == nil {
		u.fold(t)
	}
	return err
}

// foldUsageLog takes the accounts of deleted mail out of the log.
func (db *DB) foldUsageLog(ctx context.Context) error {
	if db.usageLog == nil {
		return nil
	}
	return db.write(ctx, db.usageLog.empty)
}
