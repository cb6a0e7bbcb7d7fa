package sqldb

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
)

const (
	// Deleted mail may linger for a minute. At worst it just misses one sweep that takes this long,
	// and is wiped at the end of the next.
	sweepEvery = 20 * time.Second
	// One slice of a chore takes at most so many rows, and about so much mail.
	choreRows   int64 = 256
	choreWeight       = 2 << 20
)

// A chore deletes one small slice of what has expired, and tells whether to call it again. Each
// slice is a transaction, so commits get their turn in between.
type chore func(*ledger) (more bool, err error)

var chores = []chore{
	emptyTrash, expireMail, expireBlocks, expireVouchers,
	expireStories, expirePurchases, expireRows("budgets"), expireRows("certificates"), expireRows("push_tokens"), expireRows("import_marks"),
}

func (db *DB) sweepOn(ctx context.Context, ticker clockwork.Ticker) {
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
			_ = db.Sweep(ctx) // A failure has been logged, and the next sweep tries again.
		}
	}
}

// Sweep deletes what has expired, and wipes all that is deleted from SQLite's files. The DB calls
// it by itself. With nothing to do it writes nothing.
func (db *DB) Sweep(ctx context.Context) error {
	for {
		more, err := db.work(ctx, chores, sweepEvery)
		if err = errors.Join(err, db.foldUsageLog(ctx), db.explain(ctx, db.engine.scrub(ctx))); err != nil || !more {
			return err
		}
	}
}

// work gives chores a slice in turn, so that none starves, until all are done or time is up.
// One that fails does not stop the others.
func (db *DB) work(ctx context.Context, chores []chore, limit time.Duration) (more bool, failed error) {
	chores = slices.Clone(chores)
	for start := db.opts.Clock.Now(); len(chores) > 0 && db.opts.Clock.Since(start) < limit; {
		chores = slices.DeleteFunc(chores, func(c chore) bool {
			err := db.withLedger(ctx, func(l *ledger) (err error) {
				more, err = c(l)
				return err
			})
			db.engine.settle(ctx)
			failed = errors.Join(failed, err)
			return err != nil || !more
		})
	}
	return len(chores) > 0, failed
}

func expireMail(l *ledger) (more bool, err error) {
	expired := func(letter *store.Letter) bool { return letter.Expires <= l.now }
	var cuts []cut
	var setAside []int64
	var weight int64
	l.mayTrash = false // Parcels expire with their neighbours anyway.
	l.query(`SELECT id, weight FROM parcels WHERE expires <= $1 AND`+notInTrash+`ORDER BY expires LIMIT $2`, func(r row) error {
		if r.int(1) == 0 {
			setAside = append(setAside, r.int(0))
			return nil
		}
		cuts = append(cuts, cut{r.int(0), expired})
		if weight += r.int(1); weight >= choreWeight {
			return errEnough
		}
		return nil
	}, l.now, choreRows)
	if err := l.wait(); err != nil {
		return false, err
	}
	for _, id := range setAside {
		deleteParcel(l, id)
	}
	used := l.totals.used
	err = l.cut(cuts)
	return l.totals.used < used, err
}

// expireRows returns the chore for a table whose rows have an id, expire, and count towards nothing.
func expireRows(table statement) chore {
	expire := `DELETE FROM ` + table + ` WHERE expires <= $1 AND id IN (SELECT id FROM ` + table + ` WHERE expires <= $1 LIMIT $2) RETURNING 1`
	return func(l *ledger) (more bool, err error) {
		l.query(expire, found(&more), l.now, choreRows)
		err = l.wait()
		return more, err
	}
}
