package sqldb

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/ncruces/go-sqlite3"
)

// Table is a table and its size.
type Table struct {
	Name string
	Rows int64
}

// InUse returns the names of those tables that hold users' data.
func InUse(tables []Table) (names []string) {
	for _, table := range tables {
		if table.Rows > 0 && !slices.Contains(bookkeeping, table.Name) {
			names = append(names, table.Name)
		}
	}
	return names
}

// SQLiteTables lists the tables of the database at path, which it neither makes nor migrates.
func SQLiteTables(ctx context.Context, path string) (tables []Table, err error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	err = withSQLiteFile(ctx, path, func(c *sqliteConn) (err error) {
		if _, err = inspectSQLite(c); err == nil {
			tables, err = c.tables()
		}
		return err
	})
	return tables, err
}

// tables are in the order of their making.
func (c *sqliteConn) tables() (tables []Table, err error) {
	c.query(`SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY rowid`, func(r row) error {
		tables = append(tables, Table{Name: string(r.bytes(0))})
		return nil
	})
	for i := range tables {
		c.query(statement("SELECT count(*) FROM "+sqlite3.QuoteIdentifier(tables[i].Name)), intInto(&tables[i].Rows))
	}
	return tables, c.wait()
}
