package sqldb

import (
	"context"
	"errors"

	"wiltkey-relay/proto"
)

// engine is SQLite or Postgres. It is safe for concurrent use.
type engine interface {
	// read runs statements that change nothing. On Postgres each sees the latest commit.
	read(ctx context.Context, work func(tx) error) error
	// write runs a transaction and returns once it is durable. It may run work more than once, and
	// on another goroutine.
	write(ctx context.Context, work func(tx) error) error
	// settle does the upkeep that a long run of writes is heading for, without holding up others.
	settle(ctx context.Context)
	// scrub removes the traces of deleted rows from the files, where the engine lets us.
	scrub(ctx context.Context) error
	ready(ctx context.Context) error
	healthy() bool
	close() error
}

// statement is SQL that both engines accept, with parameters from $1 up. Engines keep it
// prepared, so it is a constant. SQLite, which has one writer, leaves out FOR UPDATE.
type statement string

// tx runs statements in order, for one goroutine. They may be put off until wait or until the work
// returns, so that Postgres gets many in one round trip: arguments must stay unchanged until
// then, and rows are only known to have been seen by then. After an error nothing more runs.
//
// Arguments are int64, string or []byte; a nil []byte is NULL.
type tx interface {
	exec(s statement, args ...any)
	// query calls each for every row, until it returns errEnough. each must not use the tx.
	query(s statement, each func(row) error, args ...any)
	// buffer returns empty room for an argument, which must be passed before it is called again.
	buffer(size int) []byte
	// wait runs what has been put off, and returns the first error.
	wait() error
	// atEnd calls f once the transaction is committed or has failed.
	atEnd(f func(committed bool))
}

// row is valid during the call that it is passed to, and so are its bytes. NULL reads as zero.
type row interface {
	// int reads an integer. Postgres widens sum() to a decimal, so cast that to BIGINT.
	int(column int) int64
	// bytes reads a blob or a text.
	bytes(column int) []byte
}

// errEnough skips the remaining rows of a query.
var errEnough = errors.New("enough rows")

// found notes that a query has a row.
func found(flag *bool) func(row) error {
	*flag = false
	return func(row) error {
		*flag = true
		return nil
	}
}

// intInto reads a query's one integer.
func intInto(value *int64) func(row) error {
	*value = 0
	return func(r row) error {
		*value = r.int(0)
		return nil
	}
}

func idOf(r row, column int) (id proto.ID) {
	copy(id[:], r.bytes(column))
	return id
}

// idsInto collects a query's user ids, and passes over NULL.
func idsInto(ids *[]proto.ID) func(row) error {
	return func(r row) error {
		if id := r.bytes(0); len(id) == len(proto.ID{}) {
			*ids = append(*ids, proto.ID(id))
		}
		return nil
	}
}

// notNull makes an argument of a slice that may be nil.
func notNull(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// outcome is the part of a tx that both engines share.
type outcome struct {
	err   error
	hooks []func(committed bool)
}

func (o *outcome) atEnd(f func(committed bool)) { o.hooks = append(o.hooks, f) }

func (o *outcome) end(committed bool) {
	for _, f := range o.hooks {
		f(committed)
	}
}

// onCommit calls f if the transaction is committed.
func onCommit(t tx, f func()) {
	t.atEnd(func(committed bool) {
		if committed {
			f()
		}
	})
}
