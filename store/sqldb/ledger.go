package sqldb

import (
	"context"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// ledger is one transaction's view of what is counted. It reads each account and body once, and
// writes it once. It holds the lock on totals, so ledgers of all nodes follow one another, and
// cannot deadlock.
type ledger struct {
	tx
	salt            *salt
	log             *usageLog // nil on Postgres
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
		tx: t, salt: db.salt.Load(), log: db.usageLog, now: db.now(), maxStorage: db.opts.MaxStorage(), mayTrash: db.mayTrash.Load(),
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
		t.onCommit(func() { db.used.Store(l.totals.used) })
		return l.save()
	})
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
	var logged map[accountKey]balance
	if l.log != nil && l.unreadAccounts < len(l.accountsInOrder) {
		if err := l.log.catchUp(l); err != nil {
			return err
		}
		logged = l.log.balances
	}
	for _, a := range l.accountsInOrder[l.unreadAccounts:] {
		var known bool
		if a.stored, known = logged[a.key]; !known {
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
	if l.totals != l.totalsRead {
		l.exec(`UPDATE totals SET used = $1, last_seq = $2, last_parcel = $3, trash = $4`,
			l.totals.used, l.totals.lastSeq, l.totals.lastParcel, l.totals.trash)
	}
	return nil
}

func (l *ledger) saveAccounts() {
	if l.log != nil {
		l.log.record(l, l.accountsInOrder)
		return
	}
	for _, a := range l.accountsInOrder {
		if a.touched {
			a.balance().write(l, a.key)
		}
	}
}

// bill is what one letter is counted in.
type bill struct {
	share, queue, payer *account
	body                *body // or nil
}

// biller makes the bills of one recipient's letters. It remembers the last, because letters come in
// runs from one sender.
type biller struct {
	last          bill
	sender, payer proto.ID
}

func (l *ledger) biller(recipient *proto.ID) biller {
	return biller{last: bill{queue: l.account(l.salt.queue(recipient))}}
}

func (b *biller) bill(l *ledger, letter *store.Letter) bill {
	if b.last.share == nil || b.sender != letter.Sender {
		b.sender, b.last.share = letter.Sender, l.account(l.salt.share(b.last.queue.key, &letter.Sender))
	}
	if b.last.payer == nil || b.payer != letter.Payer {
		b.payer, b.last.payer = letter.Payer, l.account(l.salt.payer(&letter.Payer))
	}
	bill := b.last
	if letter.Body != uuid.Nil {
		bill.body = l.body(letter.Body)
	}
	return bill
}

// cost is the bytes that a letter adds to its share and queue, to its payer, and to the relay. A
// body is not part of it.
type cost struct{ queued, paid, footprint int64 }

// costOf charges the relay for what is really stored, so that neither escapes nor empty letters
// outgrow MaxStorage.
func costOf(letter *store.Letter) cost {
	const record = 128 // a letter's other fields, and its part of the rows around it
	switch {
	case isClaim(letter.Kind):
		return cost{footprint: record + int64(len(letter.Envelope))}
	case sharesEnvelope(letter):
		return cost{queued: letter.Size, footprint: record}
	}
	return cost{letter.Size, letter.Size, record + envelopeFootprint(letter)}
}

func envelopeFootprint(letter *store.Letter) int64 {
	return max(letter.Size, int64(len(letter.Envelope)))
}

// count adds a letter to its accounts, or with a sign of -1 takes it out.
func (l *ledger) count(b bill, c cost, sign int64) {
	b.share.add(sign, sign*c.queued)
	b.queue.add(sign, sign*c.queued)
	b.payer.add(sign, sign*c.paid)
	l.totals.used += sign * c.footprint
	if b.body != nil {
		b.body.newClaims += sign
	}
}
