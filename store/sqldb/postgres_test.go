package sqldb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
)

func onServer(t *testing.T, url string, sql ...string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer hangUp(conn)
	for _, sql := range sql {
		_, err = conn.Exec(t.Context(), sql)
		must(t, err)
	}
}

func isDown(t *testing.T, db *DB) {
	t.Helper()
	servicetest.Eventually(t, "the outage is noticed", func() bool { return !db.Healthy() })
	_, _, err := db.Device(t.Context(), user(1))
	is(t, err, store.ErrUnavailable)
	refusals, err := db.Commit(t.Context(), make([]store.Letter, 1), make([]store.Removal, 1))
	is(t, err, store.ErrUnavailable)
	is(t, refusals[0], store.ErrUnavailable)
}

func TestPostgresComesAndGoes(t *testing.T) {
	t.Parallel()
	server := servicetest.Postgres(t)
	server.Stop()
	db := opened(t)(OpenPostgres(t.Context(), server.URL, Options{Exclusive: true}))
	isDown(t, db)
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	is(t, db.Ready(brief), context.DeadlineExceeded)

	server.Start()
	must(t, db.Ready(t.Context()))
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), []byte("hello"))})

	server.Freeze()
	_, _, err := db.Device(t.Context(), user(1))
	is(t, err, store.ErrUnavailable)
	isDown(t, db)
	server.Thaw()
	servicetest.Eventually(t, "the thaw is noticed", db.Healthy)

	server.Stop()
	isDown(t, db)
	server.Start()
	must(t, db.Ready(t.Context()))
	if collect(t, db, user(2)) != 1 {
		t.Fatal("the letter is lost")
	}
	_, err = OpenPostgres(t.Context(), server.URL, Options{})
	is(t, err, ErrOtherRelay)
}

func TestPostgresRefusals(t *testing.T) {
	t.Parallel()
	server := servicetest.Postgres(t)
	refused := func(url string, opts Options) error {
		t.Helper()
		_, err := OpenPostgres(t.Context(), url, opts)
		if err == nil || strings.Contains(err.Error(), "sesame") {
			t.Fatalf("got error %v", err)
		}
		return err
	}
	_ = refused("postgres://relay:open%sesame@"+server.Addr+"/postgres", Options{})
	_ = refused(strings.Replace(server.URL, "/postgres?", "/missing?", 1), Options{})

	shared := opened(t)(OpenPostgres(t.Context(), server.URL, Options{}))
	is(t, refused(server.URL, Options{Exclusive: true}), ErrOtherRelay)
	must(t, shared.Close())
	must(t, opened(t)(OpenPostgres(t.Context(), server.URL, Options{Exclusive: true})).Close())

	onServer(t, server.URL, `INSERT INTO wiltkey.versions VALUES (1000)`)
	is(t, refused(server.URL, Options{}), ErrNewerFormat)

	conn, err := pgx.Connect(t.Context(), server.URL)
	must(t, err)
	var rules string
	must(t, conn.QueryRow(t.Context(), `SHOW hba_file`).Scan(&rules))
	hangUp(conn)
	onServer(t, server.URL, `CREATE ROLE relay LOGIN PASSWORD 'right'`, `DROP SCHEMA wiltkey CASCADE`, `CREATE SCHEMA wiltkey AUTHORIZATION relay`)
	must(t, os.WriteFile(rules, []byte("host all relay all scram-sha-256\nhost all postgres all trust\n"), 0o600))
	server.Stop()
	wrong := "postgres://relay:sesame@" + server.Addr + "/postgres"
	early := opened(t)(OpenPostgres(t.Context(), wrong, Options{}))
	server.Start()
	for _, err := range []error{early.Ready(t.Context()), refused(wrong, Options{})} {
		if sqlState(err) != "28P01" {
			t.Fatalf("a wrong password gives %v", err)
		}
	}
	if !opened(t)(OpenPostgres(t.Context(), strings.Replace(wrong, "sesame", "right", 1), Options{})).Healthy() {
		t.Fatal("the owner of the schema cannot use it")
	}
}

func TestNodesMigrateCommitAndSweepAtOnce(t *testing.T) {
	t.Parallel()
	server, clock := servicetest.Postgres(t), clockwork.NewFakeClock()
	nodes := make([]*DB, 4)
	onAll := func(do func(i int) error) {
		t.Helper()
		errs := make([]error, len(nodes))
		var wg sync.WaitGroup
		for i := range nodes {
			wg.Go(func() { errs[i] = do(i) })
		}
		wg.Wait()
		must(t, errors.Join(errs...))
	}
	onAll(func(i int) (err error) {
		nodes[i], err = OpenPostgres(t.Context(), server.URL, Options{Clock: clock})
		return err
	})
	var p postman
	batches := make([][]store.Letter, len(nodes))
	for i := range batches {
		opened(t)(nodes[i], nil)
		for n := range 3 * 400 {
			batches[i] = append(batches[i], p.letter(user(9), user((i+n)%3), []byte("x")))
		}
	}
	onAll(func(i int) error {
		_, err := nodes[i].Commit(t.Context(), batches[i], nil)
		return err
	})
	stored := 0
	for n := 1; n > 0; stored += n {
		n = collect(t, nodes[0], user(0))
	}
	if stored != 1000 {
		t.Fatalf("four nodes stored %d letters in one share", stored)
	}
	servicetest.Eventually(t, "the nodes agree on Used", func() bool { return nodes[1].Used() == 2000*costOf(&batches[0][0]).footprint })

	clock.Advance(2 * time.Hour)
	onAll(func(i int) error { return nodes[i].Sweep(t.Context()) })
	var left int64
	must(t, nodes[0].get(t.Context(), `SELECT used + (SELECT count(*) FROM usage) + (SELECT count(*) FROM parcels) FROM totals`, intInto(&left)))
	if left != 0 {
		t.Fatal("the sweeps left something")
	}
}

func TestOlderPostgresFormatIsMigrated(t *testing.T) {
	const version = 5
	all, _, err := migrationsAfter(0)
	must(t, err)
	later, _, err := migrationsAfter(version)
	must(t, err)
	url := servicetest.Postgres(t).NewDatabase()
	onServer(t, url, `CREATE SCHEMA wiltkey; SET search_path = wiltkey; CREATE TABLE versions (version BIGINT PRIMARY KEY)`,
		postgresTypes.Replace(strings.TrimSuffix(all, later)), fmt.Sprintf(`INSERT INTO versions VALUES (%d)`, version),
		`UPDATE totals SET used = 7; INSERT INTO usage VALUES (1, 3, 7, 0)`)
	db := opened(t)(OpenPostgres(t.Context(), url, Options{}))
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), []byte("hello"))})
	if n, err := db.CountLetters(t.Context()); n != 2 || err != nil || collect(t, db, user(2)) != 1 || db.Used() != 7 {
		t.Fatalf("%d letters are counted, and Used is %d (%v)", n, db.Used(), err)
	}
}
