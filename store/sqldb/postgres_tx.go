package sqldb

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// postgresTx gathers statements, and sends them in one round trip.
type postgresTx struct {
	outcome
	ctx   context.Context
	conn  *pgx.Conn
	batch *pgx.Batch
}

// readPostgres runs work without a transaction, which saves a round trip.
func readPostgres(ctx context.Context, conn *pgx.Conn, work func(tx) error) error {
	t := &postgresTx{ctx: ctx, conn: conn, batch: new(pgx.Batch)}
	err := work(t)
	if err == nil {
		err = t.wait()
	}
	t.end(err == nil)
	return err
}

// writePostgres leaves the transaction open if it fails, and the caller closes the connection.
func writePostgres(ctx context.Context, conn *pgx.Conn, work func(tx) error) error {
	return readPostgres(ctx, conn, func(t tx) error {
		t.exec(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		err := work(t)
		t.exec(`COMMIT`)
		return err
	})
}

func (t *postgresTx) exec(s statement, args ...any) { t.batch.Queue(string(s), args...) }

func (t *postgresTx) query(s statement, each func(row) error, args ...any) {
	t.batch.Queue(string(s), args...).Query(func(rows pgx.Rows) error {
		var r postgresRow
		for rows.Next() {
			r.values = rows.RawValues()
			if err := each(&r); errors.Is(err, errEnough) {
				break
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *postgresTx) buffer(size int) []byte { return make([]byte, 0, size) }

func (t *postgresTx) wait() error {
	if t.err == nil && t.batch.Len() > 0 {
		t.err = t.conn.SendBatch(t.ctx, t.batch).Close()
		t.batch = new(pgx.Batch)
	}
	return t.err
}

// postgresRow holds values in the binary format, which pgx asks for with prepared statements.
type postgresRow struct{ values [][]byte }

func (r *postgresRow) bytes(column int) []byte { return r.values[column] }

func (r *postgresRow) int(column int) int64 {
	switch value := r.values[column]; len(value) {
	case 0:
		return 0
	case 4:
		return int64(int32(binary.BigEndian.Uint32(value)))
	default:
		return int64(binary.BigEndian.Uint64(value))
	}
}

// sqlState returns the code of an error that the server sent, or "".
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func postgresIsFull(err error) bool { return sqlState(err) == "53100" }
