// Package sqldb keeps the relay's state in embedded SQLite or in Postgres, with the same SQL for both.
//
// Mail is stored in parcels: one row holds the letters that one commit brought for one recipient.
// A ledger, changed in the same transaction, counts them for the quotas.
package sqldb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/limiter"
	"wiltkey-relay/store"
)

// Options are the settings of a DB. The zero value works.
type Options struct {
	Clock clockwork.Clock
	Log   *slog.Logger
	// MaxStorage bounds Used. It is asked at each commit, and must not block.
	MaxStorage func() int64
	// Exclusive refuses to share a Postgres database with any other relay.
	Exclusive bool
	// Visitor opens a Postgres database beside any relay, for an operator's command.
	Visitor bool
}

// DB is a database of either kind. It is safe for concurrent use. A call that the database fails
// returns store.ErrUnavailable or store.ErrStorageFull, which clients may see; the cause is logged.
type DB struct {
	opts   Options
	engine engine

	// These are nil on Postgres.
	usageLog *usageLog
	held     *heldLabels

	used            atomic.Int64
	usedWithoutMail atomic.Int64         // what used was when no letter was last seen to wait
	salt            atomic.Pointer[salt] // set before the engine runs any work
	mayTrash        atomic.Bool
	failures        atomic.Int64
	alarm           limiter.Seldom
	damageAlarm     limiter.Seldom

	stopSweeping context.CancelFunc
	sweeper      sync.WaitGroup
	close        func() error
}

var _ interface {
	store.Tier
	store.Standings
	store.Devices
	store.Secrets
	store.Bodies
	store.Claims
	store.Vouchers
	store.Purchases
	store.Certificates
	store.PushTokens
	store.Stories
} = (*DB)(nil)

func newDB(opts Options) *DB {
	if opts.Clock == nil {
		opts.Clock = clockwork.NewRealClock()
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.MaxStorage == nil {
		opts.MaxStorage = func() int64 { return math.MaxInt64 }
	}
	return &DB{opts: opts}
}

// load reads what the DB keeps in memory. An engine runs it in a transaction after migrating.
func (db *DB) load(t tx) error {
	if err := db.loadSalt(t); err != nil {
		return err
	}
	return db.loadUsed(t)
}

func (db *DB) start(e engine) *DB {
	db.engine = e
	db.close = sync.OnceValue(func() error {
		ctx := context.Background()
		return errors.Join(db.closeTrash(), db.releaseLabels(ctx), db.foldUsageLog(ctx), e.close())
	})
	ctx, cancel := context.WithCancel(context.Background())
	db.stopSweeping = cancel
	ticker := db.opts.Clock.NewTicker(sweepEvery)
	db.sweeper.Go(func() { db.sweepOn(ctx, ticker) })
	return db
}

// Close waits for the calls under way, and leaves no deleted mail in SQLite's files.
func (db *DB) Close() error {
	db.stopSweeping()
	db.sweeper.Wait()
	return db.close()
}

// Healthy tells, without blocking, whether the database answers.
func (db *DB) Healthy() bool { return db.engine.healthy() }

// Ready waits until the database answers and is migrated. It fails early for a reason that waiting
// does not cure, such as a wrong password or another relay.
func (db *DB) Ready(ctx context.Context) error { return db.engine.ready(ctx) }

// Used returns the bytes that count against MaxStorage, without blocking. What other nodes have
// stored shows within a second.
func (db *DB) Used() int64 { return db.used.Load() }

// Failures counts the calls that the database has failed, and each time that it met damaged mail.
func (db *DB) Failures() int64 { return db.failures.Load() }

func (db *DB) now() int64 { return db.opts.Clock.Now().Unix() }

func (db *DB) read(ctx context.Context, work func(tx) error) error {
	return db.explain(ctx, db.engine.read(ctx, work))
}

func (db *DB) write(ctx context.Context, work func(tx) error) error {
	return db.explain(ctx, db.engine.write(ctx, work))
}

// exec is a transaction of one statement.
func (db *DB) exec(ctx context.Context, s statement, args ...any) error {
	_, err := db.changes(ctx, s, args...)
	return err
}

// changes is a transaction of one statement, and tells whether it returned a row.
func (db *DB) changes(ctx context.Context, s statement, args ...any) (changed bool, err error) {
	err = db.write(ctx, func(t tx) error {
		t.query(s, found(&changed), args...)
		return nil
	})
	return changed && err == nil, err
}

// get runs one query that changes nothing.
func (db *DB) get(ctx context.Context, s statement, each func(row) error, args ...any) error {
	return db.read(ctx, func(t tx) error {
		t.query(s, each, args...)
		return nil
	})
}

// getOne is get for a row that must be there.
func (db *DB) getOne(ctx context.Context, s statement, each func(row), args ...any) error {
	missing := store.ErrNotFound
	err := db.get(ctx, s, func(r row) error {
		missing = nil
		each(r)
		return nil
	}, args...)
	if err != nil {
		return err
	}
	return missing
}

// explain logs an engine's error, and returns one that is fit for clients.
func (db *DB) explain(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		db.failures.Add(1)
	}
	switch {
	case err == nil, errors.Is(err, store.ErrUnavailable):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w", store.ErrUnavailable, ctx.Err())
	}
	if db.alarm.Due(db.opts.Clock.Now()) {
		db.opts.Log.Error("the database failed a call", "error", err)
	}
	if sqliteIsFull(err) || postgresIsFull(err) {
		return store.ErrStorageFull
	}
	return store.ErrUnavailable
}
