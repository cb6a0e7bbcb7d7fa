package sqldb

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"wiltkey-relay/store"
)

// These measure the network, so they run on real time and not on Options.Clock.
const (
	probeEvery   = 500 * time.Millisecond
	probeTimeout = 3 * time.Second
	callTimeout  = 10 * time.Second
)

// postgresEngine runs calls on a pool. A watcher has a connection of its own, which holds the
// relay's lock and tells whether the server answers.
type postgresEngine struct {
	db     *DB
	pool   *pgxpool.Pool
	config *pgx.ConnConfig

	up           atomic.Pointer[uptime] // nil while the server is down
	stopWatching context.CancelFunc
	watcher      sync.WaitGroup

	mu      sync.Mutex
	down    error         // why, or nil
	changed chan struct{} // closed and replaced when down is set
}

// uptime is a context that ends with the next outage, and the calls under way with it.
type uptime struct {
	context.Context
	end context.CancelFunc
}

func (e *postgresEngine) read(ctx context.Context, work func(tx) error) error {
	return e.call(ctx, readPostgres, work)
}

func (e *postgresEngine) write(ctx context.Context, work func(tx) error) error {
	return e.call(ctx, writePostgres, work)
}

func (e *postgresEngine) call(ctx context.Context, run func(context.Context, *pgx.Conn, func(tx) error) error, work func(tx) error) error {
	up := e.up.Load()
	if up == nil {
		return store.ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(up, cancel)()
	// The pool closes a connection that comes back inside a transaction.
	return e.pool.AcquireFunc(ctx, func(c *pgxpool.Conn) error { return run(ctx, c.Conn(), work) })
}

// settle leaves checkpoints to the server.
func (e *postgresEngine) settle(context.Context) {}

// scrub leaves deleted rows to the server's own vacuum.
func (e *postgresEngine) scrub(context.Context) error { return nil }

func (e *postgresEngine) healthy() bool { return e.up.Load() != nil }

func (e *postgresEngine) ready(ctx context.Context) error {
	for {
		e.mu.Lock()
		down, changed := e.down, e.changed
		e.mu.Unlock()
		if down == nil || errors.Is(down, store.ErrUnavailable) || isLasting(down) {
			return down
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// startWatching takes over the outcome of the first connect.
func (e *postgresEngine) startWatching(conn *pgx.Conn, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	e.stopWatching = cancel
	e.report(err)
	e.watcher.Go(func() { e.watch(ctx, conn) })
}

func (e *postgresEngine) watch(ctx context.Context, conn *pgx.Conn) {
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			var err error
			if conn == nil {
				conn, err = e.connect(ctx)
			} else if err = e.probe(ctx, conn); err != nil {
				hangUp(conn)
				conn = nil
			}
			if ctx.Err() == nil {
				e.report(err)
			}
		}
	}
	if conn != nil {
		hangUp(conn)
	}
}

func (e *postgresEngine) probe(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return readPostgres(ctx, conn, e.db.loadUsed)
}

// report logs a change of health, and acts on it.
func (e *postgresEngine) report(down error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch was := e.down; {
	case down == nil && was != nil:
		e.db.opts.Log.Info("Postgres is available again")
	case down != nil && (was == nil || isLasting(down) != isLasting(was)):
		e.db.opts.Log.Error("Postgres is unavailable; until it is back, what must be stored is refused", "error", down)
	}
	switch up := e.up.Load(); {
	case down == nil && up == nil:
		e.pool.Reset()
		ctx, end := context.WithCancel(context.Background())
		e.up.Store(&uptime{ctx, end})
	case down != nil && up != nil:
		e.up.Store(nil)
		up.end()
	}
	e.setDownLocked(down)
}

func (e *postgresEngine) setDownLocked(down error) {
	e.down = down
	close(e.changed)
	e.changed = make(chan struct{})
}

func (e *postgresEngine) close() error {
	e.stopWatching()
	e.watcher.Wait()
	e.mu.Lock()
	e.up.Store(nil)
	e.setDownLocked(store.ErrUnavailable)
	e.mu.Unlock()

	// pgx takes many seconds to give up on the connections of a server that hangs.
	closed := make(chan struct{})
	go func() {
		e.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(probeTimeout):
	}
	return nil
}
