package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Keys of advisory locks.
const (
	relayLock     = applicationID << 32
	migrationLock = relayLock + 1
)

const (
	migrationTimeout = 10 * time.Minute

	// The planner is kept to indexes, since a plan made for an empty queue outlives it. The timeouts
	// take the locks from a node that hangs or vanishes. A commit must be on disk when it returns.
	sessionSettings = `SET search_path = wiltkey;
		SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
		SET idle_in_transaction_session_timeout = '5s';
		SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
		SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`
)

// ErrOtherRelay refuses to share a database when this relay or the other one is Options.Exclusive.
var ErrOtherRelay = errors.New("another relay is using this database, and relays can only share one if all of them also share Redis and a bucket")

// OpenPostgres opens the schema wiltkey in the database at url. If the server cannot be reached it
// succeeds all the same: calls fail with store.ErrUnavailable until the server answers.
func OpenPostgres(ctx context.Context, url string, opts Options) (*DB, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // Its text may quote the password.
		return nil, errors.New("the Postgres URL is malformed, or names a file that cannot be read: " +
			"write postgres://user:password@host:5432/database, with special characters percent-encoded")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = max(config.MaxConns, 16) // so that reads do not wait behind commits
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = probeTimeout
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.AfterConnect = configureSession
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}

	db := newDB(opts)
	e := &postgresEngine{db: db, pool: pool, config: config.ConnConfig, changed: make(chan struct{})}
	conn, err := e.connect(ctx)
	if err != nil && (isLasting(err) || ctx.Err() != nil) {
		pool.Close()
		return nil, fmt.Errorf("cannot use Postgres: %w", err)
	}
	e.startWatching(conn, err)
	return db.start(e), nil
}

// isLasting tells a refusal that needs the operator from an outage.
func isLasting(err error) bool {
	state := sqlState(err)
	const authorization, catalog, access = "28", "3D", "42"
	return errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrOtherRelay) ||
		strings.HasPrefix(state, authorization) || strings.HasPrefix(state, catalog) || strings.HasPrefix(state, access)
}

func configureSession(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, sessionSettings)
	return err
}

// connect returns the connection that holds the relay's lock, on a database that is ready for work.
func (e *postgresEngine) connect(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, e.config)
	if err != nil {
		return nil, err
	}
	load := func(ctx context.Context, conn *pgx.Conn) error { return writePostgres(ctx, conn, e.db.load) }
	for _, step := range []func(context.Context, *pgx.Conn) error{configureSession, e.lock, migratePostgres, load} {
		if err := step(ctx, conn); err != nil {
			hangUp(conn)
			return nil, err
		}
	}
	return conn, nil
}

// lock waits a moment, since the server may not yet have seen a relay go that was just killed.
func (e *postgresEngine) lock(ctx context.Context, conn *pgx.Conn) error {
	if e.db.opts.Visitor {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	function := "pg_advisory_lock_shared"
	if e.db.opts.Exclusive {
		function = "pg_advisory_lock"
	}
	_, err := conn.Exec(ctx, fmt.Sprintf(`SET lock_timeout = '1s'; SELECT %s(%d); RESET lock_timeout`, function, int64(relayLock)))
	if sqlState(err) == "55P03" {
		return ErrOtherRelay
	}
	return err
}

func migratePostgres(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(t pgx.Tx) error {
		// Asking first spares a role that owns the schema the right to create one.
		if _, err := t.Exec(ctx, fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d);
			DO $$ BEGIN
				IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'wiltkey') THEN CREATE SCHEMA wiltkey; END IF;
			END $$;
			CREATE TABLE IF NOT EXISTS wiltkey.versions (version BIGINT PRIMARY KEY)`, int64(migrationLock))); err != nil {
			return err
		}
		var version int64
		if err := t.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM versions`).Scan(&version); err != nil {
			return err
		}
		script, latest, err := migrationsAfter(version)
		if err != nil || version == latest {
			return err
		}
		_, err = t.Exec(ctx, fmt.Sprintf("%s INSERT INTO versions VALUES (%d)", postgresTypes.Replace(script), latest))
		return err
	})
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), probeEvery)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever it says.
}
