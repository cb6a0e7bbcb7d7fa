package sqldb

import (
	"path/filepath"
	"testing"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/storetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// opened closes a database with the test.
func opened(t testing.TB) func(*DB, error) *DB {
	return func(db *DB, err error) *DB {
		t.Helper()
		must(t, err)
		t.Cleanup(func() { must(t, db.Close()) })
		return db
	}
}

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "relay.db") }

// opener makes an empty database.
type opener func(testing.TB, Options) *DB

func sqliteOpener(testing.TB) opener {
	return func(t testing.TB, opts Options) *DB { return opened(t)(OpenSQLite(t.Context(), tempPath(t), opts)) }
}

func postgresOpener(t testing.TB) opener {
	server := servicetest.Postgres(t)
	return func(t testing.TB, opts Options) *DB {
		url, err := server.Service.NewDatabase()
		must(t, err)
		return opened(t)(OpenPostgres(t.Context(), url, opts))
	}
}

var engines = map[string]func(testing.TB) opener{"SQLite": sqliteOpener, "Postgres": postgresOpener}

func TestContract(t *testing.T) {
	for name, start := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := start(t)
			durable := func(t *testing.T, clock clockwork.Clock, maxStorage int64) storetest.Durable {
				return open(t, Options{Clock: clock, MaxStorage: func() int64 { return maxStorage }})
			}
			t.Run("Mail", func(t *testing.T) {
				storetest.Mail(t, func(t *testing.T, clock clockwork.Clock, maxStorage int64) store.Mail {
					return durable(t, clock, maxStorage)
				})
			})
			t.Run("Letters", func(t *testing.T) { storetest.Letters(t, durable) })
			t.Run("Files", func(t *testing.T) { storetest.Files(t, durable) })
			t.Run("Users", func(t *testing.T) { storetest.Users(t, durable) })
		})
	}
}
