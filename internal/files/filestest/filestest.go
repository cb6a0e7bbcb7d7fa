// Package filestest runs Files on a real database, router and disk, for the tests of its entrances
// and its own.
package filestest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/sqldb"
)

// Rig is Files and what it stands on, until the test ends. It serves that test's goroutines.
type Rig struct {
	files.Options
	Files *files.Files
	DB    *sqldb.DB
	// Time is the clock of all parts. It starts at the real time.
	Time    *Clock
	BlobDir string

	t testing.TB
}

// New starts a rig, after each of changes has had its say.
func New(t testing.TB, changes ...func(*files.Options)) *Rig {
	dir, clock, log := t.TempDir(), &Clock{Clock: clockwork.NewRealClock()}, slog.New(slog.DiscardHandler)
	r := &Rig{Time: clock, BlobDir: filepath.Join(dir, "files"), t: t}
	var err error
	r.DB, err = sqldb.OpenSQLite(t.Context(), filepath.Join(dir, "relay.db"), sqldb.Options{Clock: clock, Log: log})
	Must(t, err)
	t.Cleanup(func() { Must(t, r.DB.Close()) })
	blobs, err := blob.NewDisk(r.BlobDir)
	Must(t, err)

	budget := loop.NewBudget(8 << 20)
	routes := router.New(router.Options{Mail: r.DB, Standings: r.DB, Budget: budget, Clock: clock, Log: log})
	t.Cleanup(func() { Must(t, routes.Close(context.Background())) })
	r.Options = files.Options{
		SpoolDir: filepath.Join(dir, "spool"), Bodies: r.DB, Claims: r.DB, Offers: r.DB, Blobs: blobs,
		Router: routes, Counter: limiter.NewMemory(clock), Budget: budget, Clock: clock, Log: log,
		TokenKey: func(context.Context) ([]byte, error) { return []byte("a key for tests"), nil },
	}
	for _, change := range changes {
		change(&r.Options)
	}
	r.Files, err = files.New(r.Options)
	Must(t, err)
	t.Cleanup(r.Files.Close)
	return r
}

// Clock is real time that can skip ahead. Timers keep running, and take no notice of a skip.
type Clock struct {
	clockwork.Clock
	skipped atomic.Int64
}

// Skip moves the time ahead.
func (c *Clock) Skip(d time.Duration) { c.skipped.Add(int64(d)) }

// Now includes all skips.
func (c *Clock) Now() time.Time { return c.Clock.Now().Add(time.Duration(c.skipped.Load())) }

// Since includes all skips.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Meta is the meta of every Envelope.
const Meta = `{"t":"image","d":"","id":7}`

// Envelope returns size bytes in the app's shape, in which no two nearby stretches are alike.
func Envelope(size int) string {
	var d strings.Builder
	for i := int64(0); d.Len() < size; i++ {
		d.WriteString(strconv.FormatInt(i*7919, 36))
	}
	return strings.Replace(Meta, `""`, `"`+d.String()[:size-len(Meta)]+`"`, 1)
}

// Waiting returns the front of a queue.
func (r *Rig) Waiting(user proto.ID) []store.Letter {
	pages, err := r.DB.Fetch(r.t.Context(), []store.Query{{Recipient: user, MaxBytes: 8 << 20}})
	Must(r.t, err)
	return pages[0].Letters
}

// Remove deletes a letter, as its recipient's confirmation would.
func (r *Rig) Remove(letter store.Letter) {
	_, err := r.DB.Commit(r.t.Context(), nil, []store.Removal{{Recipient: letter.Recipient, Seqs: []store.Seq{letter.Seq}}})
	Must(r.t, err)
	r.Files.Nudge()
}

// Count returns the number of entries in a folder.
func (r *Rig) Count(dir string) int {
	entries, err := os.ReadDir(dir)
	Must(r.t, err)
	return len(entries)
}

// AwaitEmpty fails unless every spool, body and charge to the budget is soon gone.
func (r *Rig) AwaitEmpty() {
	r.t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		spools, bodies, stats, charged := r.Count(r.SpoolDir), r.Count(r.BlobDir), r.Files.Stats(), r.Budget.Used()
		if spools+bodies+stats.Uploads+stats.Downloads == 0 && stats.SpoolBytes == 0 && charged == 0 {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("left behind: %d spools, %d bodies, %d bytes of budget, %+v", spools, bodies, charged, stats)
		}
	}
}
