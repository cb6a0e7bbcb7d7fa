package sqldb

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A backup is this line and then a gzipped database in which only backedUp tables have rows. So
// gzip's checksum guards it, and the migrations bring an old one up to date.
const (
	backupMark   = "wiltkey-relay backup "
	backupHeader = backupMark + "1\n"
)

var (
	// A restore replaces the rows of these tables.
	replacedTables = []string{"secrets", "devices", "standings", "purchases", "certificates", "push_tokens", "budgets"}
	// It only adds to these, which say what must not happen twice.
	mergedTables = []string{"vouchers", "import_receipts"}
	backedUp     = slices.Concat(replacedTables, mergedTables)
)

// ownSecrets belong to one database: its mail is filed under the salt.
const ownSecrets = `('account salt', 'access epoch')`

// Why there is no backup, or no restore.
var (
	ErrNotEmbedded = errors.New("backup and restore are for the embedded database; with POSTGRES_URL, use pg_dump")
	ErrNoBackup    = errors.New("the file is not a relay's backup")
	ErrBrokenOff   = errors.New("the backup is cut short or damaged")
	ErrOtherKeys   = errors.New("the backup holds other keys than the running relay: stop the relay, and restore again")
)

// Snapshot is the database inside a backup, in a temporary folder. One goroutine uses it.
type Snapshot struct{ dir string }

func newSnapshot(scratchDir string) (Snapshot, error) {
	dir, err := os.MkdirTemp(scratchDir, "wiltkey-backup")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	return Snapshot{dir}, err
}

func (s Snapshot) path() string { return filepath.Join(s.dir, "snapshot.db") }

// Close deletes the folder.
func (s Snapshot) Close() error { return os.RemoveAll(s.dir) }

// Backup writes the state of one moment, without mail. It reads on a connection of its own.
func (db *DB) Backup(ctx context.Context, w io.Writer, scratchDir string) error {
	e, ok := db.engine.(*sqliteEngine)
	if !ok {
		return ErrNotEmbedded
	}
	var live string
	if err := e.with(ctx, e.readers, func(c *sqliteConn) error {
		live = c.Filename("main").String()
		return nil
	}); err != nil {
		return err
	}
	s, err := newSnapshot(scratchDir)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.fill(ctx, live); err != nil {
		return err
	}
	image, err := os.Open(s.path())
	if err != nil {
		return err
	}
	defer image.Close()
	if _, err := io.WriteString(w, backupHeader); err != nil {
		return err
	}
	packed := gzip.NewWriter(w)
	if _, err := io.Copy(packed, image); err != nil {
		return err
	}
	return packed.Close()
}

func (s Snapshot) fill(ctx context.Context, live string) error {
	return withSQLiteFile(ctx, s.path(), func(c *sqliteConn) error {
		if err := takeSQLite(c); err != nil {
			return err
		}
		return withSource(c, live, func(t tx) error {
			copyTables(t)
			return nil
		})
	})
}

// withSource runs a transaction in which the database at path can be read as "source".
func withSource(c *sqliteConn, path string, work func(tx) error) error {
	c.outcome = outcome{}
	if c.exec(`ATTACH $1 AS source`, path); c.err != nil {
		return c.err
	}
	// Not IMMEDIATE, which would lock the source too.
	return errors.Join(c.transact("BEGIN", work), c.Exec(`DETACH source`))
}

func copyTables(t tx) {
	for _, table := range backedUp {
		var filter string
		if table == "secrets" {
			filter = ` WHERE name NOT IN ` + ownSecrets
		}
		if slices.Contains(replacedTables, table) {
			t.exec(statement(`DELETE FROM main.` + table + filter))
		}
		t.exec(statement(`INSERT OR IGNORE INTO main.` + table + ` SELECT * FROM source.` + table + filter))
	}
}

// ReadBackupHeader checks how a backup begins.
func ReadBackupHeader(r io.Reader) error {
	header := make([]byte, len(backupHeader))
	switch _, err := io.ReadFull(r, header); {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case !strings.HasPrefix(string(header), backupMark):
		return ErrNoBackup
	case err != nil:
		return ErrBrokenOff
	case string(header) != backupHeader:
		return ErrNewerFormat
	}
	return nil
}

// Unpack reads and checks the whole of a backup.
func Unpack(ctx context.Context, r io.Reader, scratchDir string) (Snapshot, error) {
	if err := ReadBackupHeader(r); err != nil {
		return Snapshot{}, err
	}
	s, err := newSnapshot(scratchDir)
	if err != nil {
		return s, err
	}
	if err := s.unpack(ctx, r); err != nil {
		return Snapshot{}, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s Snapshot) unpack(ctx context.Context, r io.Reader) error {
	packed, err := gzip.NewReader(r)
	if err != nil {
		return ErrBrokenOff
	}
	image, err := os.OpenFile(s.path(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := io.Copy(image, packed)
	switch err = errors.Join(err, image.Close()); {
	case errors.As(err, new(*os.PathError)): // the disk's fault, and not the backup's
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", ErrBrokenOff, err)
	case size == 0: // which SQLite would take for a new database
		return ErrNoBackup
	}
	return tidySQLite(ctx, s.path())
}

// Restore replaces all that a backup holds, in one transaction, and leaves waiting mail alone. With
// keysInUse it refuses to change a secret.
func (db *DB) Restore(ctx context.Context, s Snapshot, keysInUse bool) error {
	e, ok := db.engine.(*sqliteEngine)
	if !ok {
		return ErrNotEmbedded
	}
	return e.with(ctx, e.writer, func(c *sqliteConn) error {
		return withSource(c, s.path(), func(t tx) error {
			var differs bool
			t.query(`SELECT name, value FROM main.secrets WHERE name NOT IN `+ownSecrets+
				` EXCEPT SELECT name, value FROM source.secrets`, found(&differs))
			if differs && keysInUse {
				return ErrOtherKeys
			}
			copyTables(t)
			return nil
		})
	})
}
