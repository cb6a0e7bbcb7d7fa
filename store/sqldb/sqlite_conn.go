package sqldb

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/ncruces/go-sqlite3"
)

var sqliteDialect = strings.NewReplacer("$", "?", " FOR UPDATE", "")

// sqliteConn is a connection, and the tx that runs on it. One goroutine uses it at a time.
type sqliteConn struct {
	*sqlite3.Conn
	outcome
	prepared map[statement]*sqlite3.Stmt
	room     []byte
	lock     *flock.Flock // only the writer has one
}

// transact runs work between begin and COMMIT.
func (c *sqliteConn) transact(begin statement, work func(tx) error) error {
	c.outcome = outcome{}
	c.exec(begin)
	if c.err == nil {
		if err := c.attempt(work); c.err == nil {
			c.err = err
		}
	}
	c.exec("COMMIT")
	if c.end(c.err == nil); c.err != nil && !c.GetAutocommit() {
		c.err = errors.Join(c.err, c.Exec("ROLLBACK"))
	}
	return c.err
}

// attempt makes an error of a panic, which is how the driver reports a lack of memory. Unwinding
// would leave the transaction open, and the writes that share it waiting for ever.
func (c *sqliteConn) attempt(work func(tx) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			for _, stmt := range c.prepared {
				_ = stmt.Reset() // which only repeats the statement's last error
			}
		}
	}()
	return work(c)
}

func (c *sqliteConn) wait() error { return c.err }

// buffer returns the same memory each time, since SQLite copies what is bound.
func (c *sqliteConn) buffer(size int) []byte {
	c.room = slices.Grow(c.room, size)
	return c.room
}

func (c *sqliteConn) exec(s statement, args ...any) {
	if stmt := c.bind(s, args); stmt != nil {
		c.err = stmt.Exec()
	}
}

func (c *sqliteConn) query(s statement, each func(row) error, args ...any) {
	stmt := c.bind(s, args)
	if stmt == nil {
		return
	}
	var err error
	for err == nil && stmt.Step() {
		err = each(sqliteRow{stmt})
	}
	if c.err = stmt.Reset(); err != nil && !errors.Is(err, errEnough) {
		c.err = err
	}
}

// bind returns the statement ready to run, or nil once the transaction has failed.
func (c *sqliteConn) bind(s statement, args []any) *sqlite3.Stmt {
	if c.err != nil {
		return nil
	}
	stmt := c.prepared[s]
	if stmt == nil {
		if stmt, _, c.err = c.PrepareFlags(sqliteDialect.Replace(string(s)), sqlite3.PREPARE_PERSISTENT); c.err != nil {
			return nil
		}
		c.prepared[s] = stmt
	}
	for i, arg := range args {
		switch arg := arg.(type) {
		case int64:
			c.err = stmt.BindInt64(i+1, arg)
		case []byte:
			c.err = stmt.BindBlob(i+1, arg)
		case string:
			c.err = stmt.BindText(i+1, arg)
		default:
			c.err = fmt.Errorf("cannot bind a %T", arg)
		}
		if c.err != nil {
			return nil
		}
	}
	return stmt
}

// number runs a query of one integer.
func (c *sqliteConn) number(s statement) (n int64, err error) {
	c.err = nil
	c.query(s, intInto(&n))
	return n, c.err
}

func (c *sqliteConn) close() error {
	var err error
	for _, stmt := range c.prepared {
		err = errors.Join(err, stmt.Close())
	}
	if err = errors.Join(err, c.Close()); c.lock != nil {
		err = errors.Join(err, c.lock.Unlock())
	}
	return err
}

type sqliteRow struct{ stmt *sqlite3.Stmt }

func (r sqliteRow) int(column int) int64    { return r.stmt.ColumnInt64(column) }
func (r sqliteRow) bytes(column int) []byte { return r.stmt.ColumnRawBlob(column) }

func sqliteIsFull(err error) bool {
	return errors.Is(err, sqlite3.FULL) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
