package sqldb

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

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
	log := usageLog{balances: map[accountKey]balance{}}
	for n := 1; n < len(entry); n++ {
		is(t, log.replay(entry[:n]), errDamagedLog)
	}
	if must(t, log.replay(entry)); !maps.Equal(log.balances, want) {
		t.Fatalf("read %v", log.balances)
	}
}

func TestAccountsHoldAcrossProcessesRollbacksAndFolds(t *testing.T) {
	path, ctx := tempPath(t), t.Context()
	open := func() *DB { return opened(t)(OpenSQLite(ctx, path, Options{Clock: clockwork.NewFakeClock()})) }
	processes := []*DB{open(), open()}
	var p postman
	var waiting [3]int64 // for each recipient
	rapid.Check(t, func(r *rapid.T) {
		for range 10 {
			db, to := processes[rapid.IntRange(0, 1).Draw(r, "process")], rapid.IntRange(0, 2).Draw(r, "recipient")
			letters := []store.Letter{p.letter(user(9), user(to), []byte("12345"))}
			switch rapid.SampledFrom([]string{"store", "store", "deliver", "fold", "fail", "fail to fold"}).Draw(r, "step") {
			case "store":
				commit(t, db, letters)
				waiting[to]++
			case "deliver":
				waiting[to] -= int64(collect(t, db, user(to)))
			case "fold":
				must(t, db.foldUsageLog(ctx))
			case "fail":
				is(t, db.withLedger(ctx, func(l *ledger) error {
					_, err := l.accept(letters, make([]error, 1))
					return errors.Join(err, l.save(), store.ErrUnavailable)
				}), store.ErrUnavailable)
			default:
				is(t, db.write(ctx, func(t tx) error { return errors.Join(db.usageLog.empty(t), store.ErrUnavailable) }), store.ErrUnavailable)
			}
			all := waiting[0] + waiting[1] + waiting[2]
			db.usedWithoutMail.Store(-1) // Used does not follow another process.
			got, err := db.Beside(ctx, letters)
			if must(t, err); got == nil {
				got = make([]store.Waiting, 1)
			}
			queue := store.Usage{Messages: waiting[to], Bytes: 5 * waiting[to]}
			if want := (store.Waiting{Share: queue, Queue: queue, Sender: store.Usage{Messages: all, Bytes: 5 * all}}); got[0] != want {
				r.Fatalf("the accounts hold %+v, want %+v", got[0], want)
			}
			if n, err := db.CountLetters(ctx); n != all || err != nil {
				r.Fatalf("%d letters are counted, want %d (%v)", n, all, err)
			}
		}
	})
}

// starvedTx runs out of memory at its first change, as the driver reports that.
type starvedTx struct{ tx }

func (starvedTx) exec(statement, ...any) { panic("out of memory") }

func TestAFoldThatPanicsChargesNobody(t *testing.T) {
	db, ctx := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()}), t.Context()
	letters := []store.Letter{new(postman).letter(user(1), user(2), nil)}
	commit(t, db, letters)
	is(t, db.write(ctx, func(t tx) error {
		l := db.newLedger(t)
		for i := range maxLoggedAccounts + 1 {
			l.account(l.salt.payer(new(user(i)))).add(1, 0)
		}
		err := l.load()
		l.log.record(starvedTx{t}, l.accountsInOrder)
		return err
	}), store.ErrUnavailable)
	if waiting, err := db.Beside(ctx, letters); err != nil || waiting[0].Sender.Messages != 1 {
		t.Fatalf("the accounts hold %+v (%v)", waiting, err)
	}
}

func TestUsageLogIsBounded(t *testing.T) {
	db := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()})
	const batch = 500
	var p postman
	var sent int
	for name, c := range map[string]struct{ commits, users int }{
		"accounts": {maxLoggedAccounts/(3*batch) + 1, 1 << 30},
		"entries":  {maxLoggedEntries/(3*batch) + 1, batch},
	} {
		for range c.commits {
			letters := make([]store.Letter, batch)
			for i := range letters {
				letters[i] = p.letter(user(sent%c.users), user(sent%c.users), nil)
				sent++
			}
			commit(t, db, letters)
		}
		if n, err := db.CountLetters(t.Context()); rowsOf(t, db, "usage_log") != 0 || n != int64(sent) || err != nil {
			t.Fatalf("past the limit on %s the log has rows, or %d of %d letters are counted (%v)", name, n, sent, err)
		}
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
