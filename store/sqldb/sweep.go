package sqldb

import (
	"context"
	"errors"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
)

const (
	// sweepEvery leaves time for a second try within the minute that deleted mail may linger.
	sweepEvery = 20 * time.Second
	// One slice of a chore takes at most so many rows, and about so much mail.
	choreRows   int64 = 256
	choreWeight       = 2 << 20
)

// A chore deletes one small slice of what has expired, and tells whether to call it again. Each
// slice is a transaction, so commits get their turn in between.
var chores = []func(*ledger) (more bool, err error){expireMail, expireBlocks, expireVouchers}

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
	var failed error
	scrub := func() { failed = errors.Join(failed, db.explain(ctx, db.engine.scrub(ctx))) }
	scrubbed := db.opts.Clock.Now()
	for _, chore := range chores {
		for more := true; more; {
			if err := db.account(ctx, func(l *ledger) (err error) {
				more, err = chore(l)
				return err
			}); err != nil {
				failed, more = errors.Join(failed, err), false
			}
			if db.opts.Clock.Since(scrubbed) >= sweepEvery {
				scrub()
				scrubbed = db.opts.Clock.Now()
			}
		}
	}
	scrub()
	return failed
}

func expireMail(l *ledger) (more bool, err error) {
	expired := func(letter *store.Letter) bool { return letter.Expires <= l.now }
	var cuts []cut
	var weight int64
	l.query(`SELECT id, weight FROM parcels WHERE expires <= $1 ORDER BY expires LIMIT $2`, func(r row) error {
		cuts = append(cuts, cut{r.int(0), expired})
		if weight += r.int(1); weight >= choreWeight {
			return errEnough
		}
		return nil
	}, l.now, choreRows)
	if err := l.wait(); err != nil {
		return false, err
	}
	used := l.totals.used
	err = l.cut(cuts)
	return l.totals.used < used, err
}
