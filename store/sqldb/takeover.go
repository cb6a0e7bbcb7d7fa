package sqldb

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/ncruces/go-sqlite3"
)

// bookkeeping is the tables that have rows in a database which no user has touched.
var bookkeeping = []string{"totals", "usage_log", "unlabelled", "secrets", "import_receipts", "peers"}

// ErrBothInUse refuses to put one relay's data over another's.
var ErrBothInUse = errors.New("both databases hold users' data")

// TakeOver copies every table of the SQLite database at path into this Postgres one, in one
// transaction, and returns the names of the secrets that it replaced. It fails with ErrBothInUse
// if users have data here, and does nothing if the same content was copied before.
//
// The DB must be Exclusive, and is only fit for Close afterwards: it has the old secrets in memory.
func (db *DB) TakeOver(ctx context.Context, path string, copied func(Table)) (replaced []string, err error) {
	e, ok := db.engine.(*postgresEngine)
	if !ok || !db.opts.Exclusive {
		return nil, errors.ErrUnsupported
	}
	db.stopSweeping()
	db.sweeper.Wait()
	if err := tidySQLite(ctx, path); err != nil {
		return nil, err
	}
	err = withSQLiteFile(ctx, path, func(c *sqliteConn) error {
		tables, err := c.tables()
		if err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, e.pool, func(t pgx.Tx) (err error) {
			replaced, err = takeover{c, t, tables}.run(ctx, copied)
			return err
		})
	})
	return replaced, err
}

// takeover is one transaction of TakeOver.
type takeover struct {
	from   *sqliteConn
	to     pgx.Tx
	tables []Table
}

func (t takeover) run(ctx context.Context, copied func(Table)) (replaced []string, err error) {
	if _, err := t.to.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0`); err != nil {
		return nil, err
	}
	receipt, err := t.digest()
	if err != nil {
		return nil, err
	}
	if done, err := t.exists(ctx, findReceipt, receipt); err != nil || done {
		return nil, err
	}
	if err := t.checkUnused(ctx); err != nil {
		return nil, err
	}
	if replaced, err = t.copySecrets(ctx); err != nil {
		return nil, err
	}
	for _, table := range t.tables {
		if table.Name != "secrets" {
			if err := t.copyTable(ctx, table); err != nil {
				return nil, fmt.Errorf("copying the table %s: %w", table.Name, err)
			}
		}
		copied(table)
	}
	_, err = t.to.Exec(ctx, addReceipt, receipt)
	return replaced, err
}

func (t takeover) exists(ctx context.Context, query string, args ...any) (exists bool, err error) {
	err = t.to.QueryRow(ctx, "SELECT EXISTS ("+query+")", args...).Scan(&exists)
	return exists, err
}

// checkUnused refuses what cannot be merged: each database has its own salt, row ids and keys.
func (t takeover) checkUnused(ctx context.Context) error {
	var there []Table
	for _, table := range t.tables {
		name := pgx.Identifier{table.Name}.Sanitize()
		if _, err := t.to.Exec(ctx, "LOCK "+name+" IN EXCLUSIVE MODE"); err != nil { // An operator's command needs no relay's lock.
			return err
		}
		if used, err := t.exists(ctx, "SELECT 1 FROM "+name); err != nil {
			return err
		} else if used {
			there = append(there, Table{table.Name, 1})
		}
	}
	if used := InUse(there); len(used) > 0 {
		return fmt.Errorf("%w (Postgres has rows in %s)", ErrBothInUse, strings.Join(used, ", "))
	}
	return nil
}

// copySecrets keeps those that only Postgres has.
func (t takeover) copySecrets(ctx context.Context) (replaced []string, err error) {
	t.from.query(`SELECT name, value FROM secrets`, func(r row) error {
		name, value := string(r.bytes(0)), notNull(r.bytes(1))
		dropped, err := t.to.Exec(ctx, `DELETE FROM secrets WHERE name = $1 AND value <> $2`, name, value)
		if err != nil {
			return err
		}
		if dropped.RowsAffected() > 0 {
			replaced = append(replaced, name)
		}
		_, err = t.to.Exec(ctx, `INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (name) DO NOTHING`, name, value)
		return err
	})
	return replaced, t.from.wait()
}

func (t takeover) copyTable(ctx context.Context, table Table) error {
	name := pgx.Identifier{table.Name}
	if _, err := t.to.Exec(ctx, "DELETE FROM "+name.Sanitize()); err != nil { // bookkeeping
		return err
	}
	return t.read(table, func(rows *sqliteRows) error {
		n, err := t.to.CopyFrom(ctx, name, rows.columns(), rows)
		if err == nil && n != table.Rows {
			err = fmt.Errorf("%d of %d rows arrived", n, table.Rows)
		}
		return err
	})
}

// digest names the content, so that a database which has changed since it was copied is not taken
// for the one that was.
func (t takeover) digest() (string, error) {
	sum := sha256.New()
	for _, table := range t.tables {
		if table.Rows == 0 {
			continue
		}
		fmt.Fprintf(sum, "%s %d\n", table.Name, table.Rows)
		if err := t.read(table, func(rows *sqliteRows) error { return rows.hash(sum) }); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func (t takeover) read(table Table, use func(*sqliteRows) error) error {
	stmt, _, err := t.from.Prepare("SELECT * FROM " + sqlite3.QuoteIdentifier(table.Name))
	if err != nil {
		return err
	}
	return errors.Join(use(&sqliteRows{stmt}), stmt.Close())
}

// sqliteRows is a query as a pgx.CopyFromSource.
type sqliteRows struct{ *sqlite3.Stmt }

func (r *sqliteRows) columns() []string {
	names := make([]string, r.ColumnCount())
	for i := range names {
		names[i] = r.ColumnName(i)
	}
	return names
}

func (r *sqliteRows) Next() bool { return r.Step() }

func (r *sqliteRows) Values() ([]any, error) {
	values := make([]any, r.ColumnCount())
	for i := range values {
		switch r.ColumnType(i) {
		case sqlite3.INTEGER:
			values[i] = r.ColumnInt64(i)
		case sqlite3.FLOAT:
			values[i] = r.ColumnFloat(i)
		case sqlite3.TEXT:
			values[i] = r.ColumnText(i)
		case sqlite3.BLOB:
			values[i] = notNull(r.ColumnRawBlob(i))
		case sqlite3.NULL:
		}
	}
	return values, r.Err()
}

func (r *sqliteRows) hash(sum hash.Hash) error {
	for r.Step() {
		for i := range r.ColumnCount() {
			value := r.ColumnRawBlob(i) // of a number, its digits
			fmt.Fprintf(sum, "%d:", len(value))
			sum.Write(value)
		}
	}
	return r.Err()
}
