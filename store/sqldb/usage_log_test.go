package sqldb

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
)

func rowsOf(t testing.TB, db *DB, table statement) (rows int64) {
	t.Helper()
	must(t, db.get(t.Context(), "SELECT count(*) FROM "+table, intInto(&rows)))
	return rows
}

// crashCopy returns the path of a copy of the files as they are now.
func crashCopy(t testing.TB, path string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Dir(path))))
	return filepath.Join(dir, filepath.Base(path))
}

func TestLogEntriesKeepTheirFormat(t *testing.T) {
	want := map[accountKey]balance{-2: {store.Usage{Messages: 3, Bytes: 300}, 1 << 40}}
	entry := appendEntry(nil, -2, want[-2])
	if got := hex.EncodeToString(entry); got != "fffffffffffffffe"+"06"+"d804"+"808080808040" {
		t.Fatalf("an entry is stored as %s", got)
	}
	var log usageLog
	for n := 1; n < len(entry); n++ {
		is(t, log.replay(entry[:n]), errDamagedLog)
	}
	if must(t, log.replay(entry)); log.accounts() != 1 || !maps.Equal(log.balances[accountKey(-2).sector()], want) {
		t.Fatalf("read %v", log.balances)
	}
}

// starvedTx runs out of memory at the first change that begins so, as the driver reports that.
type starvedTx struct {
	tx
	at string
}

func (t starvedTx) exec(s statement, args ...any) {
	if strings.HasPrefix(string(s), t.at) {
		panic("out of memory")
	}
	t.tx.exec(s, args...)
}

func TestAFoldThatPanicsChargesNobody(t *testing.T) {
	db, ctx := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()}), t.Context()
	letters := []store.Letter{new(postman).letter(user(1), user(2), nil)}
	commit(t, db, letters)
	for _, at := range []string{"INSERT INTO usage_log ", "INSERT INTO usage ", "DELETE FROM usage_log"} {
		hurry(t, db, sectors)
		is(t, db.write(ctx, func(t tx) error {
			l := db.newLedger(t)
			l.account(l.salt.payer(new(user(1)))).add(1, 0)
			err := l.load()
			l.db.usageLog.record(starvedTx{t, at}, l.accountsInOrder)
			return err
		}), store.ErrUnavailable)
		if waiting, err := db.Beside(ctx, letters); err != nil || waiting[0].Sender.Messages != 1 {
			t.Fatalf("after a panic at %q the accounts hold %+v (%v)", at, waiting, err)
		}
	}
}

func TestALongLogIsFoldedInParts(t *testing.T) {
	db, ctx := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()}), t.Context()
	const accounts = 2 * foldedAtOnce
	must(t, db.withLedger(ctx, func(l *ledger) error {
		for i := range accounts {
			l.account(l.salt.payer(new(user(i)))).add(1, 0)
		}
		return nil
	}))
	before := rowsOf(t, db, "usage")
	is(t, db.write(ctx, func(t tx) error {
		_, err := db.usageLog.fold(t, true)
		return errors.Join(err, store.ErrUnavailable)
	}), store.ErrUnavailable)
	var more bool
	must(t, db.write(ctx, func(t tx) (err error) {
		more, err = db.usageLog.fold(t, true)
		return err
	}))
	if folded := rowsOf(t, db, "usage"); !more || folded > before+foldedAtOnce/2 {
		t.Fatalf("%d accounts were folded at once", folded-before)
	}
	if must(t, db.Sweep(ctx)); rowsOf(t, db, "usage") != accounts || rowsOf(t, db, "usage_log") != 0 {
		t.Fatalf("after a sweep %d accounts are folded, and the log has %d rows", rowsOf(t, db, "usage"), rowsOf(t, db, "usage_log"))
	}
}

func TestRollbacksDoNotLetTheLogGrow(t *testing.T) {
	db, ctx := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()}), t.Context()
	charge := func(l *ledger) error {
		l.account(-1).add(1, 0) // in the last sector
		return l.load()
	}
	must(t, db.exec(ctx, `INSERT INTO usage_log VALUES (1, 1, $1)`, bytes.Repeat(appendEntry(nil, -1, balance{}), 2*loggedRound-1)))
	is(t, db.withLedger(ctx, func(l *ledger) error { return errors.Join(charge(l), l.save(), store.ErrUnavailable) }), store.ErrUnavailable)
	if must(t, db.withLedger(ctx, charge)); rowsOf(t, db, "usage_log") != 0 || rowsOf(t, db, "usage") != 1 {
		t.Fatal("a log of two rounds was not folded")
	}
}

func TestLoggedAccountsSurviveACrashAndLeaveWithTheirMail(t *testing.T) {
	path, ctx, opts := tempPath(t), t.Context(), Options{Clock: clockwork.NewFakeClock(), Exclusive: true}
	db := opened(t)(OpenSQLite(ctx, path, opts))
	commit(t, db, []store.Letter{new(postman).letter(user(1), user(2), []byte("hello"))})
	if rowsOf(t, db, "usage_log") != 1 || rowsOf(t, db, "usage") != 0 {
		t.Fatal("the accounts are not in the log alone")
	}
	deliver := func(t *testing.T, db *DB) {
		if n, err := db.CountLetters(ctx); n != 1 || err != nil || collect(t, db, user(2)) != 1 {
			t.Fatalf("%d letters are counted (%v), or the letter is missing", n, err)
		}
		if must(t, db.Sweep(ctx)); rowsOf(t, db, "usage")+rowsOf(t, db, "usage_log") != 0 {
			t.Fatal("accounts are left")
		}
	}

	t.Run("SQLite", func(t *testing.T) {
		path := crashCopy(t, path)
		key := binary.BigEndian.AppendUint64(nil, uint64(db.salt.Load().payer(new(user(1)))))
		holdsKey := onDisk(t, path, key)
		if deliver(t, opened(t)(OpenSQLite(ctx, path, opts))); !holdsKey || onDisk(t, path, key) {
			t.Fatal("the search finds nothing, or the sender's account has outlived the mail")
		}
	})
	t.Run("Postgres", func(t *testing.T) {
		url, err := servicetest.Postgres(t).Service.NewDatabase()
		must(t, err)
		heir := opened(t)(OpenPostgres(ctx, url, opts))
		_, err = heir.TakeOver(ctx, crashCopy(t, path), func(Table) {})
		must(t, errors.Join(err, heir.Close()))
		deliver(t, opened(t)(OpenPostgres(ctx, url, opts)))
	})
}
