package sqldb

import (
	"cmp"
	"context"

	"wiltkey-relay/store"
)

// ledger is one transaction's view of what is counted. It reads each account and body once, and
// writes it once. It holds the lock on totals, so ledgers of all nodes follow one another, and
// cannot deadlock.
type ledger struct {
	tx
	db              *DB
	salt            *salt
	now, maxStorage int64
	mayTrash        bool

	totals, totalsRead totals
	accounts           map[accountKey]*account
	accountsInOrder    []*account
	bodies             map[store.BodyID]*body
	// The rows of these have not been asked for yet.
	unreadAccounts int // from this index on
	unreadBodies   []*body
}

type totals struct{ used, lastSeq, lastParcel, trash int64 }

func (db *DB) newLedger(t tx) *ledger {
	return &ledger{
		tx: t, db: db, salt: db.salt.Load(),
		now: db.now(), maxStorage: db.opts.MaxStorage(), mayTrash: db.mayTrash.Load(),
		accounts: map[accountKey]*account{}, bodies: map[store.BodyID]*body{},
	}
}

// withLedger runs work in a transaction with a ledger. Its totals are known after the first wait.
func (db *DB) withLedger(ctx context.Context, work func(*ledger) error) error {
	return db.write(ctx, func(t tx) error {
		l := db.newLedger(t)
		t.query(`SELECT used, last_seq, last_parcel, trash FROM totals FOR UPDATE`, func(r row) error {
			l.totals = totals{r.int(0), r.int(1), r.int(2), r.int(3)}
			l.totalsRead = l.totals
			return nil
		})
		if err := work(l); err != nil {
			return err
		}
		onCommit(t, func() { db.used.Store(l.totals.used) })
		return l.save()
	})
}

// refusable runs work with a ledger. Work that refuses must have changed nothing.
func (db *DB) refusable(ctx context.Context, work func(*ledger) (refusal, err error)) error {
	var refusal error
	err := db.withLedger(ctx, func(l *ledger) (err error) {
		refusal, err = work(l)
		return err
	})
	return cmp.Or(err, refusal)
}

// hasSpareRoom keeps the last fifth of the storage for mail.
func (l *ledger) hasSpareRoom(footprint int64) bool {
	return !store.NearlyFull(l.totals.used, l.maxStorage) && l.totals.used+footprint <= l.maxStorage
}

func (db *DB) loadUsed(t tx) error {
	t.query(`SELECT used FROM totals`, func(r row) error {
		db.used.Store(r.int(0))
		return nil
	})
	return t.wait()
}

// LastSeq returns the highest Seq that was ever stored, or 0.
func (db *DB) LastSeq(ctx context.Context) (store.Seq, error) {
	var seq int64
	err := db.get(ctx, `SELECT last_seq FROM totals`, intInto(&seq))
	return store.Seq(seq), err
}

// account returns an account, whose row is known after the next load.
func (l *ledger) account(key accountKey) *account {
	a := l.accounts[key]
	if a == nil {
		a = &account{key: key}
		l.accounts[key] = a
		l.accountsInOrder = append(l.accountsInOrder, a)
	}
	return a
}

// load reads the accounts and bodies that have been named since the last time.
func (l *ledger) load() error {
	if l.db.usageLog != nil && l.unreadAccounts < len(l.accountsInOrder) {
		if err := l.db.usageLog.catchUp(l); err != nil {
			return err
		}
	}
	for _, a := range l.accountsInOrder[l.unreadAccounts:] {
		var known bool
		if l.db.usageLog != nil {
			a.stored, known = l.db.usageLog.get(a.key)
		}
		if !known {
			a.stored.read(l, a.key)
		}
	}
	for _, b := range l.unreadBodies {
		b.read(l)
	}
	l.unreadAccounts, l.unreadBodies = len(l.accountsInOrder), nil
	return l.wait()
}

func (l *ledger) save() error {
	if err := l.load(); err != nil {
		return err
	}
	for _, b := range l.bodies {
		b.save(l)
	}
	if err := l.load(); err != nil { // the payers of bodies that went
		return err
	}
	l.saveAccounts()
	l.db.held.save(l, l.totals.lastParcel)
	if l.totals != l.totalsRead {
		l.exec(`UPDATE totals SET used = $1, last_seq = $2, last_parcel = $3, trash = $4`,
			l.totals.used, l.totals.lastSeq, l.totals.lastParcel, l.totals.trash)
	}
	return nil
}

func (l *ledger) saveAccounts() {
	if l.db.usageLog != nil {
		l.db.usageLog.record(l, l.accountsInOrder)
		return
	}
	for _, a := range l.accountsInOrder {
		a.save(l)
	}
}
