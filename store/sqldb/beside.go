package sqldb

import (
	"context"

	"wiltkey-relay/store"
)

// Beside implements store.Tier. While no letter waits here it asks the database only when Used has
// changed, as it does with any letter.
func (db *DB) Beside(ctx context.Context, letters []store.Letter) (waiting []store.Waiting, err error) {
	if len(letters) == 0 || db.Used() == db.usedWithoutMail.Load() {
		return nil, nil
	}
	run := db.read
	if db.usageLog != nil {
		run = db.write // for the sake of what is in memory; nothing is written or synced
	}
	err = run(ctx, func(t tx) (err error) {
		waiting, err = db.readBeside(t, letters)
		return err
	})
	if err != nil {
		return nil, err
	}
	return waiting, nil
}

func (db *DB) readBeside(t tx, letters []store.Letter) ([]store.Waiting, error) {
	var noMail bool
	t.query(`SELECT used FROM totals WHERE (SELECT min(queue) FROM labels) IS NULL`, func(r row) error {
		if noMail = db.held.surelyEmpty(); noMail {
			db.usedWithoutMail.Store(r.int(0))
		}
		return nil
	})
	l, bills := db.newLedger(t), make([]bill, len(letters))
	for i := range letters {
		letter, b := &letters[i], &bills[i]
		if i > 0 && letter.Recipient == letters[i-1].Recipient && letter.Payer == letters[i-1].Payer {
			*b = bills[i-1]
			continue
		}
		b.queue, b.payer = l.account(l.salt.queue(&letter.Recipient)), l.account(l.salt.payer(&letter.Payer))
	}
	if err := l.load(); err != nil || noMail {
		return nil, err
	}
	for i := range bills { // Most queues are empty here, and so are their shares.
		if b := &bills[i]; b.queue.stored.Messages > 0 {
			b.share = l.account(l.salt.share(b.queue.key, &letters[i].Sender))
		}
	}
	if err := l.load(); err != nil {
		return nil, err
	}
	waiting := make([]store.Waiting, len(letters))
	for i, b := range bills {
		if waiting[i].Queue, waiting[i].Sender = b.queue.usage(), b.payer.usage(); b.share != nil {
			waiting[i].Share = b.share.usage()
		}
	}
	return waiting, nil
}
