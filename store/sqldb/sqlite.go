package sqldb

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ncruces/go-sqlite3"

	"wiltkey-relay/store"
)

// sqliteEngine has one writer, and readers that never wait for it. A connection belongs to whoever
// has taken it from its channel. Writes that wait at the same time share one transaction.
type sqliteEngine struct {
	readers, writer chan *sqliteConn
	closed          chan struct{}

	scrubbedAt int64    // the writer's count of changes at the last scrub; belongs with the writer
	log        *logFile // the writer's, and belongs with it

	checkpointing sync.Mutex // SQLite refuses a second checkpoint instead of waiting; taken before a connection

	mu      sync.Mutex
	waiting []*pendingWrite
}

type pendingWrite struct {
	work func(tx) error
	done chan error
}

// with lends a connection from pool to use.
func (e *sqliteEngine) with(ctx context.Context, pool chan *sqliteConn, use func(*sqliteConn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var c *sqliteConn
	select {
	case c = <-pool:
	default:
		select {
		case c = <-pool:
		case <-ctx.Done():
			return ctx.Err()
		case <-e.closed:
			return store.ErrUnavailable
		}
	}
	defer func() { pool <- c }()
	return use(c)
}

func (e *sqliteEngine) read(ctx context.Context, work func(tx) error) error {
	return e.with(ctx, e.readers, func(c *sqliteConn) error { return c.transact("BEGIN", work) })
}

// write cannot be cancelled once it waits, since another goroutine may be running its work.
func (e *sqliteEngine) write(ctx context.Context, work func(tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &pendingWrite{work, make(chan error, 1)}
	e.mu.Lock()
	e.waiting = append(e.waiting, w)
	e.mu.Unlock()

	select {
	case err := <-w.done:
		return err
	case c := <-e.writer:
		writeTogether(c, e.takeWaiting())
		e.writer <- c
	case <-e.closed:
		for _, late := range e.takeWaiting() {
			late.done <- store.ErrUnavailable
		}
	}
	return <-w.done
}

func (e *sqliteEngine) takeWaiting() []*pendingWrite {
	e.mu.Lock()
	defer e.mu.Unlock()
	writes := e.waiting
	e.waiting = nil
	return writes
}

// writeTogether commits writes with one fsync. If that fails each is tried alone, so that none
// fails for the fault of another.
func writeTogether(c *sqliteConn, writes []*pendingWrite) {
	if len(writes) == 0 {
		return
	}
	err := c.transact("BEGIN IMMEDIATE", func(t tx) error {
		for _, w := range writes {
			if err := w.work(t); err != nil {
				return err
			}
		}
		return nil
	})
	for i, w := range writes {
		if err != nil && len(writes) > 1 {
			writeTogether(c, writes[i:i+1])
		} else {
			w.done <- err
		}
	}
}

// settle copies a long log into the database before a commit would have to, which keeps all
// writers waiting.
func (e *sqliteEngine) settle(ctx context.Context) {
	var long bool
	_ = e.with(ctx, e.writer, func(*sqliteConn) error {
		long = e.log.offset > logPages*pageSize/2
		return nil
	})
	if long {
		_ = e.checkpoint(ctx, copyLog) // what fails here is left to a commit, or to scrub
	}
}

// checkpoint lets a reader copy the bulk of the log, so that finish has only what came meanwhile
// to do while it holds the writer.
func (e *sqliteEngine) checkpoint(ctx context.Context, finish func(*sqliteConn) error) error {
	e.checkpointing.Lock()
	defer e.checkpointing.Unlock()
	_ = e.with(ctx, e.readers, copyLog) // finish meets any fault again
	return e.with(ctx, e.writer, finish)
}

func copyLog(c *sqliteConn) error {
	_, _, err := c.WALCheckpoint("main", sqlite3.CHECKPOINT_PASSIVE)
	return err
}

// scrub shrinks the file and empties the log, whose old pages hold deleted rows.
func (e *sqliteEngine) scrub(ctx context.Context) error {
	const maxSlices = 64
	var err error
	for slice, more := 0, true; more && err == nil && slice < maxSlices; slice++ {
		err = e.with(ctx, e.writer, func(c *sqliteConn) (err error) {
			more, err = e.shrink(c)
			return err
		})
		e.settle(ctx)
	}
	return errors.Join(err, e.emptyLogInTurns(ctx))
}

// emptyLogInTurns waits for long readers, such as a backup, in short turns, since no commit passes
// during one.
func (e *sqliteEngine) emptyLogInTurns(ctx context.Context) (err error) {
	const turn = 20 * time.Millisecond
	for range busyTimeout / turn {
		err = e.checkpoint(ctx, func(c *sqliteConn) error {
			return errors.Join(c.BusyTimeout(turn), e.emptyLog(c), c.BusyTimeout(busyTimeout))
		})
		if !errors.Is(err, sqlite3.BUSY) {
			break
		}
	}
	return err
}

// shrink gives some free pages back. That moves pages which are in use, so it leaves as many free
// as steady traffic will soon fill again.
func (e *sqliteEngine) shrink(c *sqliteConn) (more bool, err error) {
	free, freeErr := c.number("PRAGMA freelist_count")
	pages, pagesErr := c.number("PRAGMA page_count")
	if err := errors.Join(freeErr, pagesErr); err != nil || free <= pages/4 {
		return false, err
	}
	e.scrubbedAt = -1
	return true, c.Exec("PRAGMA incremental_vacuum(512)")
}

func (e *sqliteEngine) emptyLog(c *sqliteConn) error {
	changes := c.TotalChanges()
	if changes == e.scrubbedAt {
		return nil
	}
	if _, _, err := c.WALCheckpoint("main", sqlite3.CHECKPOINT_TRUNCATE); err != nil {
		return err
	}
	e.scrubbedAt, c.room = changes, nil
	return c.ReleaseMemory() // Cached pages are not wiped, and would bring their copies to the next log.
}

func (e *sqliteEngine) ready(context.Context) error {
	if !e.healthy() {
		return store.ErrUnavailable
	}
	return nil
}

func (e *sqliteEngine) healthy() bool {
	select {
	case <-e.closed:
		return false
	default:
		return true
	}
}

func (e *sqliteEngine) close() error {
	var err error
	for range sqliteReaders {
		err = errors.Join(err, (<-e.readers).close())
	}
	writer := <-e.writer
	close(e.closed)
	return errors.Join(err, e.emptyLog(writer), writer.close())
}
