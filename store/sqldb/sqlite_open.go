package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/ncruces/go-sqlite3"
)

const (
	// applicationID marks the file as ours. It spells "WKey".
	applicationID = 0x574b6579

	sqliteReaders = 2
	busyTimeout   = 5 * time.Second
	// logPages is the length of the log at which a commit copies it into the database.
	logPages = 8192
	// Readers make checkpoints, so they sync too. Negative cache sizes are in KB.
	// Temporary files would hold copies of mail.
	commonPragmas = `PRAGMA temp_store = memory;`
	syncPragmas   = `PRAGMA synchronous = full; PRAGMA fullfsync = on;`
	readerPragmas = syncPragmas + `PRAGMA query_only = on; PRAGMA cache_size = -512;`
	writerPragmas = `PRAGMA journal_mode = wal;` + syncPragmas + `PRAGMA secure_delete = on; PRAGMA cache_size = -2048;`
)

// ErrDamaged refuses a file that is not, or is no longer, a database of the relay.
var ErrDamaged = errors.New("the file is damaged or is not a relay's database, and was left as it is")

var errOpenElsewhere = errors.New("another relay has it open, from another data folder")

// OpenSQLite opens the database at path, which it makes if there is none. Part of the mail's index is
// in memory, so a file that is open already is refused.
func OpenSQLite(ctx context.Context, path string, opts Options) (*DB, error) {
	db := newDB(opts)
	db.usageLog, db.held = new(usageLog), new(heldLabels)
	e := &sqliteEngine{
		readers: make(chan *sqliteConn, sqliteReaders),
		writer:  make(chan *sqliteConn, 1),
		closed:  make(chan struct{}),
	}
	load := func(t tx) error { return errors.Join(db.load(t), db.recoverLabels(t)) }
	if err := e.open(ctx, path, load); err != nil {
		for _, conns := range []chan *sqliteConn{e.readers, e.writer} {
			for len(conns) > 0 {
				_ = (<-conns).close() // the first error is the one to tell
			}
		}
		if errors.Is(err, sqlite3.CORRUPT) || errors.Is(err, sqlite3.NOTADB) {
			err = fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		return nil, fmt.Errorf("cannot open the database %s: %w", path, err)
	}
	db.mayTrash.Store(true)
	// The rota starts afresh, so repeated crashes would pile labels up. If this fails they stay held.
	_ = db.start(e).releaseLabels(ctx)
	return db, nil
}

// tidySQLite checks and migrates a database, and finishes what a crash has left undone.
func tidySQLite(ctx context.Context, path string) error {
	db, err := OpenSQLite(ctx, path, Options{})
	if err != nil {
		return err
	}
	return db.Close()
}

func (e *sqliteEngine) open(ctx context.Context, path string, load func(tx) error) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	writer, err := connectSQLite(ctx, path, "")
	if err != nil {
		return err
	}
	e.writer <- writer
	// Closing would otherwise fold a leftover log into a file that is being refused.
	if _, err := writer.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true); err != nil {
		return err
	}
	if err := takeSQLite(writer); err != nil {
		return err
	}
	if e.log, err = dropLogOnRollback(writer); err != nil {
		return err
	}
	name := writer.Filename("main").String() // with links resolved
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Chmod(name+suffix, 0o600); err != nil {
			return err
		}
	}
	if err := writer.transact("BEGIN IMMEDIATE", load); err != nil {
		return err
	}
	for range sqliteReaders {
		reader, err := connectSQLite(ctx, path, readerPragmas)
		if err != nil {
			return err
		}
		e.readers <- reader
	}
	e.scrubbedAt = -1 // a crash may have left a log
	_, err = writer.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, false)
	return err
}

func connectSQLite(ctx context.Context, absolutePath, pragmas string) (*sqliteConn, error) {
	uri := url.URL{Scheme: "file", Path: absolutePath, RawQuery: "vfs=" + vfsName}
	conn, err := sqlite3.OpenContext(ctx, uri.String())
	if err != nil {
		return nil, err
	}
	if err := errors.Join(conn.BusyTimeout(busyTimeout), conn.Exec(commonPragmas+pragmas)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &sqliteConn{Conn: conn, prepared: map[statement]*sqlite3.Stmt{}}, nil
}

// withSQLiteFile lends use a connection of its own. Closing the last one folds the log into the file.
func withSQLiteFile(ctx context.Context, path string, use func(*sqliteConn) error) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	c, err := connectSQLite(ctx, absolute, syncPragmas) // which logFile relies on
	if err == nil {
		err = errors.Join(use(c), c.close())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// takeSQLite makes c the one writer of its file, and migrates that.
func takeSQLite(c *sqliteConn) error {
	version, err := inspectSQLite(c)
	if err != nil {
		return err
	}
	script, latest, err := migrationsAfter(version)
	if err != nil {
		return err
	}
	pragmas := writerPragmas + fmt.Sprintf("PRAGMA max_page_count = %d; PRAGMA wal_autocheckpoint = %d;", maxPages, logPages)
	if version == 0 {
		pragmas = fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = incremental;", pageSize) + pragmas
	}
	if err := c.Exec(pragmas); err != nil {
		return err
	}
	// SQLite puts no lock of its own on the log, and keeps the file while any connection is open.
	lock := flock.New(c.Filename("main").WAL())
	if locked, err := lock.TryLock(); !locked {
		return cmp.Or(err, errOpenElsewhere)
	}
	if c.lock = lock; version == latest {
		return nil
	}
	return c.Exec(fmt.Sprintf("BEGIN IMMEDIATE; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
		script, applicationID, latest))
}

// inspectSQLite returns the version of a database that looks sound. It writes nothing.
func inspectSQLite(c *sqliteConn) (version int64, err error) {
	var id, pages int64
	var tables []string
	err = c.transact("BEGIN", func(t tx) error {
		t.query("PRAGMA application_id", intInto(&id))
		t.query("PRAGMA user_version", intInto(&version))
		t.query("PRAGMA page_count", intInto(&pages))
		t.query("SELECT name FROM sqlite_schema WHERE type = 'table'", func(r row) error {
			tables = append(tables, string(r.bytes(0)))
			return nil
		})
		return nil
	})
	if err != nil {
		return 0, err
	}
	if id != applicationID && (id != 0 || version != 0 || len(tables) > 0) {
		return 0, ErrDamaged
	}
	if _, _, err := migrationsAfter(version); err != nil {
		return 0, err
	}

	// A small file is checked in full; of a large one, the first rows of each table.
	const smallPages = 4096
	if pages > smallPages {
		for _, table := range tables {
			if err := c.Exec("SELECT * FROM " + sqlite3.QuoteIdentifier(table) + " LIMIT 16"); err != nil {
				return 0, err
			}
		}
		return version, nil
	}
	c.query("PRAGMA quick_check(1)", func(r row) error {
		if verdict := string(r.bytes(0)); verdict != "ok" {
			return fmt.Errorf("%w: %q", ErrDamaged, verdict)
		}
		return nil
	})
	return version, c.wait()
}
