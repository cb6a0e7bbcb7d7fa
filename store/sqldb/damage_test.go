package sqldb

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// damage makes a stored letter unreadable, and with it those behind it in its parcel.
func damage(t *testing.T, db *DB, letter *store.Letter) {
	stored := store.AppendLetter(nil, letter)
	must(t, db.write(t.Context(), func(t tx) error {
		var id int64
		var letters []byte
		t.query(`SELECT id, letters FROM parcels WHERE recipient = $1`, func(r row) error {
			if at := bytes.Index(r.bytes(1), stored); at >= 0 {
				id, letters = r.int(0), bytes.Clone(r.bytes(1))
				letters[at] ^= 0x40
			}
			return nil
		}, letter.Recipient[:])
		err := t.wait()
		t.exec(`UPDATE parcels SET letters = $2 WHERE id = $1`, id, letters)
		return err
	}))
}

type damageRig struct {
	*testing.T
	postman
	db    *DB
	clock *clockwork.FakeClock
}

func (r *damageRig) sweepAfter(d time.Duration, wantParcels int64) {
	r.Helper()
	r.clock.Advance(d)
	if must(r, r.db.Sweep(r.Context())); rowsOf(r, r.db, "parcels") != wantParcels {
		r.Fatalf("%d parcels are left, want %d", rowsOf(r, r.db, "parcels"), wantParcels)
	}
}

func (r *damageRig) collects(want int, users ...proto.ID) {
	r.Helper()
	if got := collect(r, r.db, users...); got != want {
		r.Fatalf("got %d letters, want %d", got, want)
	}
}

func (r *damageRig) text(to int) store.Letter { return r.letter(user(0), user(to), []byte("hello")) }

var damageCases = map[string]func(*damageRig){
	"other mail is delivered once": func(r *damageRig) {
		parcel := []store.Letter{r.text(1), r.text(1), r.text(1)}
		commit(r, r.db, parcel)
		commit(r, r.db, []store.Letter{r.text(1), r.text(2)})
		damage(r.T, r.db, &parcel[1])
		commit(r, r.db, parcel[:1]) // a repeat, which is looked for in the parcel
		r.collects(3, user(1), user(2))
		r.collects(0, user(1), user(2))
		if waits, err := r.db.HasNotifiable(r.Context(), user(1)); waits || err != nil {
			r.Fatalf("mail is said to wait (%v)", err)
		}
		r.sweepAfter(proto.PlusHold-time.Second, 1)
		r.sweepAfter(time.Second, 0)
	},
	"a repeat of a damaged letter is delivered in its place": func(r *damageRig) {
		letters := []store.Letter{r.text(1), r.text(1)}
		commit(r, r.db, letters[:1])
		must(r, r.db.releaseLabels(r.Context()))
		damage(r.T, r.db, &letters[0])
		commit(r, r.db, letters) // Two parcels now start at one Seq.
		for range 2 {
			if all, first := seqsOf(r, r.db, user(1), 1<<20), seqsOf(r, r.db, user(1), 1); len(all) != 2 || !slices.Equal(first, all[:1]) {
				r.Fatalf("a large page has %v, and a small one %v", all, first)
			}
			must(r, r.db.releaseLabels(r.Context()))
		}
	},
	"a letter in front of the damage outlives a removal": func(r *damageRig) {
		parcel := []store.Letter{r.text(1), r.text(1), r.text(1)}
		commit(r, r.db, parcel)
		damage(r.T, r.db, &parcel[2])
		commit(r, r.db, nil, store.Removal{Recipient: user(1), Seqs: []store.Seq{parcel[0].Seq}})
		r.collects(1, user(1))
		r.sweepAfter(0, 1)
	},
	"other mail is walked, and expires": func(r *damageRig) {
		letters := make([]store.Letter, 70)
		for i := range letters {
			letters[i] = r.text(i)
		}
		commit(r, r.db, letters)
		for i := range letters[1:] {
			damage(r.T, r.db, &letters[i])
		}
		walked := 0
		must(r, r.db.Walk(r.Context(), func(letters []store.Letter) error { walked += len(letters); return nil }))
		if walked != 1 {
			r.Fatalf("%d letters were walked", walked)
		}
		r.sweepAfter(2*time.Hour, 69)
		r.sweepAfter(proto.PlusHold, 0)
		if rowsOf(r, r.db, "labels") != 0 || !r.db.held.surelyEmpty() {
			r.Fatal("labels are left")
		}
	},
	"other files are served": func(r *damageRig) {
		ctx, body := r.Context(), uuid.New()
		must(r, r.db.Reserve(ctx, store.Reservation{Body: body, Size: 1, Allowance: 1, Until: r.db.now() + 60}))
		var claims []store.Letter
		for _, kind := range []store.Kind{store.Offer, store.Inline, store.Offer, store.Inline} {
			claim := r.text(1)
			claim.Kind, claim.Body, claim.MessageID = kind, body, uuid.New()
			claims = append(claims, claim)
		}
		commit(r, r.db, claims)
		damage(r.T, r.db, &claims[0])
		damage(r.T, r.db, &claims[1])

		offers, _, err := r.db.Offers(ctx, user(1), 0, 1)
		must(r, err)
		inlines, err := r.db.Inlines(ctx, user(1))
		must(r, err)
		next, _, err := r.db.NextInline(ctx, user(1))
		must(r, err)
		got, want := slices.Concat(offers, inlines, []store.Letter{next}), []store.Letter{claims[2], claims[3], claims[3]}
		if !slices.EqualFunc(got, want, func(a, b store.Letter) bool { return a.Seq == b.Seq }) {
			r.Fatalf("got %v", got)
		}
		_, err = r.db.Claim(ctx, user(1), claims[0].MessageID)
		is(r, err, store.ErrNotFound)
		r.clock.Advance(2 * time.Hour)
		must(r, r.db.Sweep(ctx))
		r.sweepAfter(0, 0)
	},
}

func TestDamageHarmsOnlyWhatCannotBeRead(t *testing.T) {
	for engine, start := range engines {
		t.Run(engine, func(t *testing.T) {
			open := start(t)
			for name, test := range damageCases {
				t.Run(name, func(t *testing.T) {
					var log bytes.Buffer
					clock := clockwork.NewFakeClockAt(time.Now())
					db := open(t, Options{Clock: clock, Log: slog.New(slog.NewTextHandler(&log, nil))})
					test(&damageRig{T: t, db: db, clock: clock})
					if must(t, db.Close()); db.Failures() == 0 || !strings.Contains(log.String(), "damaged") {
						t.Fatalf("%d failures are counted, and the log says %q", db.Failures(), &log)
					}
				})
			}
		})
	}
}
