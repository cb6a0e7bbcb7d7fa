package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"wiltkey-relay/proto"
)

// postgresSource is an original's database, which it reads in read-only transactions. One query may
// run inside the callback of another.
type postgresSource struct {
	pool *pgxpool.Pool
	zone *time.Location
	// tables maps the name of each table that is there to its name in a query.
	tables map[string]string
}

func openPostgres(ctx context.Context, url string, zone *time.Location) (*postgresSource, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // Its text may quote the password.
		return nil, errors.New("its URL is malformed: write postgres://user:password@host:5432/database")
	}
	config.MaxConns = 2
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 10 * time.Second
	}
	p := &postgresSource{zone: zone, tables: map[string]string{}}
	if p.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	// A role named wiltkey has this relay's own schema first on its path.
	err = p.query(ctx, `SELECT DISTINCT ON (tablename) tablename::text, format('%I.%I', schemaname, tablename) FROM pg_tables
		WHERE schemaname <> 'wiltkey' AND schemaname = ANY (current_schemas(false))
		ORDER BY tablename, array_position(current_schemas(false), schemaname)`, func(values [][]byte) error {
		p.tables[string(values[0])] = string(values[1])
		return nil
	})
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *postgresSource) close() { p.pool.Close() }

// query streams rows, whose values last until each returns.
func (p *postgresSource) query(ctx context.Context, sql string, each func(values [][]byte) error, args ...any) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	readOnly := pgx.TxOptions{BeginQuery: `BEGIN READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL statement_timeout = 0`}
	return pgx.BeginTxFunc(ctx, p.pool, readOnly, func(t pgx.Tx) error {
		rows, err := t.Query(ctx, sql, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := each(rows.RawValues()); err != nil {
				cancel() // or closing would read all the other rows
				return err
			}
		}
		return rows.Err()
	})
}

// selection is a reading of one table.
type selection struct {
	table   string
	columns []string
	rest    string // WHERE and ORDER BY
}

// eachRow passes on the rows of a table, if it is there. Values come as text, so that no value can
// fail more than its own row.
func (r *run) eachRow(ctx context.Context, t *tally, s selection, each func(*row) error) error {
	table, there := r.postgres.tables[s.table]
	if !there {
		r.Log.Info("skipping a table that the original does not have", "table", s.table, "kind", t.kind)
		return nil
	}
	// The alias keeps ORDER BY from sorting by the text.
	sql := fmt.Sprintf("SELECT ctid::text AS place, (%s)::text AS v FROM %s %s", strings.Join(s.columns, ")::text AS v, ("), table, s.rest)
	err := r.postgres.query(ctx, sql, func(values [][]byte) error {
		where := s.table + " ctid " + string(values[0])
		return r.report.settle(t, where, each(&row{names: s.columns, values: values[1:], zone: r.postgres.zone}))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", s.table, err)
	}
	return nil
}

// ifSmall selects two values: whether a text is smaller than a file, and the text if it is.
func ifSmall(column string) []string {
	small := fmt.Sprintf("octet_length(%s) < %d", column, proto.MinFile)
	return []string{small, "CASE WHEN " + small + " THEN " + column + " END"}
}

// pieces writes one long text of a row to w, a megabyte at a time.
func (p *postgresSource) pieces(table, column, id string) body {
	return func(ctx context.Context, w io.Writer) error {
		there := false
		err := p.query(ctx, fmt.Sprintf(`SELECT substring(whole FROM start FOR 1048576)
			FROM (SELECT convert_to(%s, 'UTF8') AS whole FROM %s WHERE id = $1 OFFSET 0) AS one,
			generate_series(1, greatest(length(whole), 1), 1048576) AS start`, column, p.tables[table]), func(values [][]byte) error {
			there = true
			_, err := w.Write(values[0])
			return err
		}, id)
		if err == nil && !there {
			return bad("the row went while it was read")
		}
		return err
	}
}
