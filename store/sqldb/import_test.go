package sqldb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

func TestImportedLettersArriveOnceWhateverTheirSeqs(t *testing.T) {
	for name, start := range engines {
		t.Run(name, func(t *testing.T) {
			db, ctx, round := start(t)(t, Options{MaxStorage: func() int64 { return 1 }}), t.Context(), 0
			expires := time.Now().Unix() + 3600
			rapid.Check(t, func(t *rapid.T) {
				round++
				to, want := user(round), []string{}
				for _, batch := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 15), 1, 8), 1, 3).Draw(t, "batches") {
					var arrivals []Arrival
					for _, n := range batch {
						letter := &store.Letter{Recipient: to, Seq: store.Seq(1 + n%3), Expires: expires, Envelope: fmt.Append(nil, n), Size: 1}
						arrivals = append(arrivals, Arrival{Origin: Origin(user(round<<8 + n)), Expires: expires, Letter: letter})
						want = append(want, string(letter.Envelope))
					}
					if _, err := db.Import(ctx, arrivals); err != nil {
						t.Fatal(err)
					}
				}
				pages, err := db.Fetch(ctx, []store.Query{{Recipient: to, MaxBytes: 1 << 20}})
				if err != nil {
					t.Fatal(err)
				}
				var got []string
				for _, letter := range pages[0].Letters {
					got = append(got, string(letter.Envelope))
				}
				slices.Sort(got)
				slices.Sort(want)
				if !slices.Equal(got, slices.Compact(want)) {
					t.Fatalf("got %q", got)
				}
			})
		})
	}
}

func TestImportMarksGoWithTheirTransactionAndExpire(t *testing.T) {
	for name, start := range engines {
		t.Run(name, func(t *testing.T) {
			clock, ctx := clockwork.NewFakeClock(), t.Context()
			db, until := start(t)(t, Options{Clock: clock}), clock.Now().Unix()+3600
			block := Arrival{Origin: Origin{1}, Expires: until, Record: func(ctx context.Context, db *DB) error { return db.Block(ctx, until, user(1)) }}
			expect := func(marked bool, blockedUntil int64) {
				t.Helper()
				was, err := db.WasImported(ctx, block.Origin)
				standings, standingsErr := db.Standings(ctx, []proto.ID{user(1)})
				must(t, errors.Join(err, standingsErr))
				if was != marked || standings[0].BlockedUntil != blockedUntil {
					t.Fatal(was, standings)
				}
			}
			failing := Arrival{Origin: Origin{2}, Record: func(context.Context, *DB) error { return store.ErrUnavailable }}
			_, err := db.Import(ctx, []Arrival{block, failing})
			is(t, err, store.ErrUnavailable)
			expect(false, 0)
			_, err = db.Import(ctx, []Arrival{block})
			must(t, err)
			expect(true, until)
			clock.Advance(73 * time.Hour)
			must(t, db.Sweep(ctx))
			expect(false, 0)
		})
	}
}
