package sqldb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"
	"github.com/ncruces/go-sqlite3"

	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/storetest"
)

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// files reads the folder of a database.
func files(t testing.TB, path string) map[string][]byte {
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	contents := map[string][]byte{}
	for _, entry := range entries {
		contents[entry.Name()], err = os.ReadFile(filepath.Join(filepath.Dir(path), entry.Name()))
		must(t, err)
	}
	return contents
}

func onDisk(t testing.TB, path string, text []byte) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(files(t, path))), func(file []byte) bool { return bytes.Contains(file, text) })
}

func onWriter(t testing.TB, db *DB, sql string) {
	e := db.engine.(*sqliteEngine)
	must(t, e.with(t.Context(), e.writer, func(c *sqliteConn) error { return c.Exec(sql) }))
}

func TestFileIsOpenOnceWhateverItsName(t *testing.T) {
	path, link := tempPath(t), tempPath(t)
	must(t, os.Symlink(path, link))
	var p postman
	for _, names := range [][2]string{{path, link}, {link, path}} {
		db := opened(t)(OpenSQLite(t.Context(), names[0], Options{}))
		commit(t, db, []store.Letter{p.letter(user(1), user(2), nil)})
		must(t, db.Sweep(t.Context()))
		for _, name := range names {
			_, err := OpenSQLite(t.Context(), name, Options{})
			is(t, err, errOpenElsewhere)
		}
		commit(t, db, []store.Letter{p.letter(user(1), user(2), nil)})
		must(t, db.Close())
	}
	if n := collect(t, opened(t)(OpenSQLite(t.Context(), path, Options{})), user(2)); n != 4 {
		t.Fatalf("%d letters wait", n)
	}
}

func TestFileIsNotMigratedUnderAnotherRelay(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	onWriter(t, db, "DROP TABLE unlabelled; PRAGMA user_version = 7")
	_, err := OpenSQLite(t.Context(), path, Options{})
	is(t, err, errOpenElsewhere)
	must(t, withSQLiteFile(t.Context(), path, func(c *sqliteConn) error {
		version, err := c.number("PRAGMA user_version")
		if version != 7 {
			t.Errorf("its format is %d", version)
		}
		return err
	}))
}

func TestMailSurvivesInPrivateFilesOfAnyName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file:my relay?mode=ro#1%20.db")
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	letter := new(postman).letter(user(1), user(2), []byte("hello"))
	commit(t, db, []store.Letter{letter})
	for _, suffix := range []string{"", "-wal", "-shm"} {
		info, err := os.Stat(path + suffix)
		if must(t, err); info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", info.Name(), info.Mode())
		}
	}
	crashed := crashCopy(t, path)
	used := db.Used()
	must(t, db.Close())
	_, err := db.Fetch(t.Context(), nil)
	is(t, err, store.ErrUnavailable)
	is(t, db.Unblock(t.Context(), user(1)), store.ErrUnavailable)

	for _, path := range []string{path, crashed} {
		db = opened(t)(OpenSQLite(t.Context(), path, Options{}))
		seq, err := db.LastSeq(t.Context())
		if must(t, err); seq != letter.Seq || db.Used() != used || collect(t, db, user(2)) != 1 {
			t.Fatalf("after a restart LastSeq is %d and Used is %d", seq, db.Used())
		}
	}
}

func TestDeliveredAndExpiredMailLeavesTheFiles(t *testing.T) {
	path, clock := tempPath(t), clockwork.NewFakeClock()
	db := opened(t)(OpenSQLite(t.Context(), path, Options{Clock: clock}))
	var p postman
	sender := user(1)
	delivered, expiring := p.letter(sender, user(2), []byte("delivered")), p.letter(sender, user(3), []byte("expiring"))
	expiring.Body, expiring.Expires = uuid.New(), clock.Now().Unix()+10
	commit(t, db, []store.Letter{delivered, expiring, p.letter(user(4), user(5), []byte("until the end"))})
	collect(t, db, user(2))
	if !onDisk(t, path, delivered.Envelope) || !onDisk(t, path, sender[:]) {
		t.Fatal("the search finds nothing")
	}
	clock.Advance(time.Minute)
	servicetest.Eventually(t, "the mail is gone", func() bool {
		return !onDisk(t, path, delivered.Envelope) && !onDisk(t, path, expiring.Envelope) && !onDisk(t, path, sender[:])
	})

	collect(t, db, user(5))
	must(t, errors.Join(db.releaseLabels(t.Context()), db.foldUsageLog(t.Context())))
	for _, table := range []statement{"labels", "usage", "bodies", "envelopes"} {
		if rows := rowsOf(t, db, table); rows != 0 {
			t.Errorf("%s keeps %d rows", table, rows)
		}
	}
	must(t, db.Close())
	if onDisk(t, path, []byte("until the end")) {
		t.Fatal("delivered mail outlived Close")
	}
}

// Rows that move between pages may leave copies of themselves, so this churns before it searches.
func TestChurnLeavesNoCopies(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	random, mark := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`<<(\d+)>>`)
	var p postman
	var waiting []store.Letter
	for round := range 40 {
		letters := make([]store.Letter, 400)
		for i := range letters {
			letters[i] = p.letter(user(0), user(random.IntN(200)), nil)
			letters[i].Envelope = fmt.Appendf(nil, "<<%d>>%*s", letters[i].Seq, random.IntN(400), "")
		}
		waiting = append(waiting, letters...)
		random.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })
		var removals []store.Removal
		for _, l := range waiting[:len(waiting)/4] {
			removals = append(removals, store.Removal{Recipient: l.Recipient, Seqs: []store.Seq{l.Seq}})
		}
		waiting = waiting[len(removals):]
		commit(t, db, letters, removals...)
		must(t, db.Sweep(t.Context()))

		live := map[string]bool{}
		for _, l := range waiting {
			live[strconv.FormatInt(int64(l.Seq), 10)] = true
		}
		for name, file := range files(t, path) {
			for _, match := range mark.FindAllSubmatch(file, -1) {
				if !live[string(match[1])] {
					t.Fatalf("round %d: %s still holds letter %s", round, name, match[1])
				}
			}
		}
	}
}

func TestFileShrinksAndThenRests(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	var p postman
	for range 20 {
		commit(t, db, []store.Letter{p.letter(user(1), user(2), make([]byte, 400<<10))})
	}
	must(t, db.Sweep(t.Context()))
	for collect(t, db, user(2)) > 0 {
		continue
	}
	must(t, db.Sweep(t.Context()))
	if size := len(files(t, path)["relay.db"]); size > 208<<10 {
		t.Fatalf("an empty database takes %d bytes", size)
	}

	long := time.Unix(1e9, 0)
	must(t, errors.Join(os.Chtimes(path, long, long), os.Chtimes(path+"-wal", long, long)))
	collect(t, db, user(2))
	_, err := db.Unclaimed(t.Context(), 10)
	must(t, errors.Join(err, db.Sweep(t.Context())))
	for _, name := range []string{path, path + "-wal"} {
		info, err := os.Stat(name)
		if must(t, err); !info.ModTime().Equal(long) {
			t.Errorf("an idle store wrote to %s", info.Name())
		}
	}
}

func TestFullDiskRefusesLettersAndStillRemoves(t *testing.T) {
	db := sqliteOpener(t)(t, Options{})
	var p postman
	first := p.letter(user(1), user(2), make([]byte, 100<<10))
	commit(t, db, []store.Letter{first})
	onWriter(t, db, "PRAGMA max_page_count = 1") // which SQLite raises to the present size

	second := []store.Letter{p.letter(user(1), user(2), make([]byte, 50<<10))}
	refusals, err := db.Commit(t.Context(), second, []store.Removal{{Recipient: user(2), Seqs: []store.Seq{first.Seq}}})
	must(t, err)
	is(t, refusals[0], store.ErrStorageFull)
	if db.Used() != 0 {
		t.Fatalf("Used is %d", db.Used())
	}
	commit(t, db, second)
}

func TestFailedWriteSparesThoseBesideIt(t *testing.T) {
	db := sqliteOpener(t)(t, Options{})
	var writes []*pendingWrite
	for _, name := range []string{"a", "a", "b"} {
		writes = append(writes, &pendingWrite{done: make(chan error, 1), work: func(t tx) error {
			t.exec(`INSERT INTO secrets VALUES ($1, $2)`, name, []byte{1})
			return nil
		}})
	}
	e := db.engine.(*sqliteEngine)
	must(t, e.with(t.Context(), e.writer, func(c *sqliteConn) error {
		_, err := db.Standings(t.Context(), nil) // Readers do not wait for the writer.
		writeTogether(c, writes)
		return err
	}))
	for i, want := range []error{nil, sqlite3.CONSTRAINT, nil} {
		is(t, <-writes[i].done, want)
	}
}

func TestRolledBackPagesDoNotOverwriteAnotherWriter(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	must(t, db.Sweep(t.Context()))
	is(t, db.write(t.Context(), func(t tx) error {
		t.exec(`INSERT INTO secrets VALUES ('too large for the cache', $1)`, bytes.Repeat([]byte("?"), 3<<20))
		return errEnough
	}), store.ErrUnavailable)

	want := bytes.Repeat([]byte("!"), 4<<20)
	must(t, withSQLiteFile(t.Context(), path, func(other *sqliteConn) error {
		other.exec(`PRAGMA wal_autocheckpoint = 0`) // so that its pages are read from the log
		other.exec(`INSERT INTO secrets VALUES ('kept', $1)`, want)
		return other.wait()
	}))
	got, err := db.Secret(t.Context(), "kept", []byte("new"))
	if must(t, err); !bytes.Equal(got, want) {
		t.Fatal("the secret is damaged")
	}
}

func TestUnusableFileIsRefusedAndLeftAlone(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), make([]byte, 100<<10))})
	must(t, db.Sweep(t.Context()))
	sound := files(t, path)["relay.db"]
	onWriter(t, db, "PRAGMA user_version = 1000")
	newerLog := files(t, path)["relay.db-wal"]
	must(t, db.Close())
	const applicationIDOffset = 68
	overwritten := func(at, n int) []byte { return slices.Concat(sound[:at], bytes.Repeat([]byte{0xee}, n), sound[at+n:]) }

	for name, c := range map[string]struct {
		file, log []byte
		want      error
	}{
		"newer":             {files(t, path)["relay.db"], nil, ErrNewerFormat},
		"newer and crashed": {sound, newerLog, ErrNewerFormat},
		"text":              {[]byte("this is no database"), nil, ErrDamaged},
		"cut short":         {sound[:len(sound)/2], nil, ErrDamaged},
		"overwritten":       {overwritten(8192, 8192), nil, ErrDamaged},
		"another program's": {overwritten(applicationIDOffset, 4), nil, ErrDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			must(t, os.WriteFile(path, c.file, 0o600))
			if c.log != nil {
				must(t, os.WriteFile(path+"-wal", c.log, 0o600))
			}
			_, err := OpenSQLite(t.Context(), path, Options{})
			is(t, err, c.want)
			if after := files(t, path); !bytes.Equal(after["relay.db"], c.file) || !bytes.Equal(after["relay.db-wal"], c.log) {
				t.Fatal("the files were changed")
			}
		})
	}
}

func TestOlderFormatIsMigrated(t *testing.T) {
	path := tempPath(t)
	first, err := migrations.ReadFile("migrations/001_mail.sql")
	must(t, err)
	conn, err := sqlite3.Open(path)
	must(t, err)
	must(t, conn.Exec(fmt.Sprintf("%s UPDATE totals SET used = 7; PRAGMA user_version = 1; PRAGMA application_id = %d", first, applicationID)))
	must(t, conn.Close())
	db := opened(t)(OpenSQLite(t.Context(), path, Options{}))
	_, err = db.Decide(t.Context(), user(1), store.Allowed, true)
	if must(t, err); db.Used() != 7 {
		t.Fatalf("Used is %d", db.Used())
	}
}

// A statement that scans a table would cost more with every message that waits.
func TestStatementsUseIndexes(t *testing.T) {
	planned := map[statement]bool{}
	open := func(t *testing.T, clock clockwork.Clock, _ int64) storetest.Durable {
		db := sqliteOpener(t)(t, Options{Clock: clock})
		e := db.engine.(*sqliteEngine)
		t.Cleanup(func() {
			for _, pool := range []chan *sqliteConn{e.writer, e.readers, e.readers} {
				must(t, e.with(context.Background(), pool, func(c *sqliteConn) error {
					for s, stmt := range c.prepared {
						planned[s] = true
						if stmt.Status(sqlite3.STMTSTATUS_FULLSCAN_STEP, false) > 0 && !scansByDesign.MatchString(string(s)) {
							t.Errorf("scans: %s", s)
						}
					}
					return nil
				}))
			}
		})
		return db
	}
	storetest.Files(t, open)
	storetest.Users(t, open)
	if len(planned) < 40 {
		t.Fatalf("only %d statements ran", len(planned))
	}
}

var scansByDesign = regexp.MustCompile(`sqlite_schema|FROM (trash|usage_log) ORDER BY`)

func TestSettlingStartsALongLogAfresh(t *testing.T) {
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{Clock: clockwork.NewFakeClock()}))
	const heavy = logPages * pageSize / 2
	onWriter(t, db, fmt.Sprintf("INSERT INTO envelopes VALUES (x'00', zeroblob(%d))", heavy))
	db.engine.settle(t.Context())
	before := files(t, path)
	if len(before[filepath.Base(path)]) < heavy {
		t.Fatal("the log has not been copied")
	}
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), []byte("hello"))})
	if log := filepath.Base(path) + "-wal"; len(files(t, path)[log]) != len(before[log]) || collect(t, db, user(2)) != 1 {
		t.Fatal("the log has grown, or the letter is missing")
	}
}

// Sessions and requests recover from a panic, so the relay lives on after one.
func TestPanicLeavesTheConnectionsUsable(t *testing.T) {
	db, ctx := sqliteOpener(t)(t, Options{}), t.Context()
	panics := func(t tx) error {
		t.query(`SELECT 1 FROM totals`, func(row) error { panic("a row is shorter than its reader thought") })
		return nil
	}
	for range sqliteReaders {
		is(t, db.read(ctx, panics), store.ErrUnavailable)
	}
	is(t, db.write(ctx, func(t tx) error {
		t.exec(`UPDATE totals SET last_seq = 7`)
		return panics(t)
	}), store.ErrUnavailable)
	if seq, err := db.LastSeq(ctx); seq != 0 || err != nil {
		t.Fatalf("half a transaction is kept (%v)", err)
	}
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), []byte("hello"))})
	if must(t, db.Sweep(ctx)); collect(t, db, user(2)) != 1 {
		t.Fatal("the letter is missing")
	}
}

func TestCommitsPassWhileASweepWaitsForALongReader(t *testing.T) {
	path, secret := tempPath(t), []byte("delivered long ago")
	db := opened(t)(OpenSQLite(t.Context(), path, Options{Clock: clockwork.NewFakeClock()}))
	e, p := db.engine.(*sqliteEngine), new(postman)
	commit(t, db, []store.Letter{p.letter(user(1), user(2), secret)})
	backup, err := connectSQLite(t.Context(), path, "BEGIN; SELECT count(*) FROM parcels")
	must(t, err)
	collect(t, db, user(2))

	swept := make(chan error, 1)
	go func() { swept <- db.Sweep(t.Context()) }()
	servicetest.Eventually(t, "the sweep waits for the reader", func() bool {
		free := e.checkpointing.TryLock()
		if free {
			e.checkpointing.Unlock()
		}
		return !free && len(e.writer) == 0
	})
	commit(t, db, []store.Letter{p.letter(user(1), user(3), []byte("meanwhile"))})
	must(t, backup.close())
	must(t, <-swept)
	if onDisk(t, path, secret) {
		t.Fatal("the sweep left delivered mail in the files")
	}
}
