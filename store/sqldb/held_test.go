package sqldb

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/storetest"
)

// hurry makes both rotas take some turns at the next commit that stores a letter.
func hurry(t testing.TB, db *DB, turns int64) {
	must(t, db.write(t.Context(), func(t tx) error {
		if db.held.rota != nil {
			db.held.rota.owed += turns * heldRound / sectors
		}
		err := db.usageLog.catchUp(t)
		db.usageLog.rota.owed += turns * loggedRound / sectors
		return err
	}))
}

func heldCount(db *DB) (n int64) {
	for sector := range sectors {
		for _, labels := range db.held.inSector(uint8(sector)) {
			n += int64(len(labels))
		}
	}
	return n
}

func seqsOf(t testing.TB, db *DB, recipient proto.ID, maxBytes int) (seqs []store.Seq) {
	pages, err := db.Fetch(t.Context(), []store.Query{{Recipient: recipient, MaxBytes: maxBytes}})
	must(t, err)
	for _, letter := range pages[0].Letters {
		seqs = append(seqs, letter.Seq)
	}
	return seqs
}

// hurried is a DB in which a queue's labels are partly rows and partly held.
type hurried struct {
	*DB
	t testing.TB
}

func (h hurried) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	hurry(h.t, h.DB, sectors/3)
	return h.DB.Commit(ctx, letters, removals)
}

func TestContractHoldsWhileLabelsAreWritten(t *testing.T) {
	t.Parallel()
	open := func(t *testing.T, clock clockwork.Clock, maxStorage int64) storetest.Durable {
		return hurried{sqliteOpener(t)(t, Options{Clock: clock, MaxStorage: func() int64 { return maxStorage }}), t}
	}
	storetest.Letters(t, open)
	storetest.Files(t, open)
}

func TestIndexesHoldThroughTurnsRollbacksAndCrashes(t *testing.T) {
	t.Parallel()
	const users = 6
	path, ctx := tempPath(t), t.Context()
	open := func() *DB { return opened(t)(OpenSQLite(ctx, path, Options{Clock: clockwork.NewFakeClock()})) }
	db := open()
	var p postman
	var waiting [users][]store.Seq
	step := func(r *rapid.T, to int) {
		letters := make([]store.Letter, rapid.IntRange(1, 3).Draw(r, "letters"))
		for i := range letters {
			letters[i] = p.letter(user(-1), user(to), []byte("12345"))
		}
		gone := rapid.IntRange(0, len(waiting[to])).Draw(r, "how many go")
		from := rapid.IntRange(0, len(waiting[to])-gone).Draw(r, "from which")
		removal := store.Removal{Recipient: user(to), Seqs: waiting[to][from:][:gone]}
		switch rapid.SampledFrom([]string{"store", "store", "store", "remove", "hurry", "sweep", "fail", "fail to fold", "crash"}).Draw(r, "step") {
		case "store":
			commit(t, db, letters)
			for _, letter := range letters {
				waiting[to] = append(waiting[to], letter.Seq)
			}
		case "remove":
			commit(t, db, nil, removal)
			waiting[to] = slices.Delete(waiting[to], from, from+gone)
		case "hurry":
			hurry(t, db, rapid.Int64Range(1, sectors).Draw(r, "turns"))
		case "sweep":
			must(t, db.Sweep(ctx))
		case "fail":
			is(t, db.withLedger(ctx, func(l *ledger) error {
				_, err := l.accept(letters, make([]error, len(letters)))
				return errors.Join(err, l.remove([]store.Removal{removal}), l.save(), store.ErrUnavailable)
			}), store.ErrUnavailable)
		case "fail to fold":
			is(t, db.write(ctx, func(t tx) error {
				_, err := db.usageLog.fold(t, false)
				return errors.Join(err, store.ErrUnavailable)
			}), store.ErrUnavailable)
		default:
			path = crashCopy(t, path)
			must(t, db.Close())
			db = open()
		}
	}
	rapid.Check(t, func(r *rapid.T) {
		for range 8 {
			step(r, rapid.IntRange(0, users-1).Draw(r, "recipient"))
		}
		listed := map[proto.ID]bool{}
		must(t, db.Recipients(ctx, func(ids []proto.ID) error {
			for _, id := range ids {
				listed[id] = true
			}
			return nil
		}))
		all := int64(len(slices.Concat(waiting[:]...)))
		for to, want := range waiting {
			notifiable, err := db.HasNotifiable(ctx, user(to))
			must(t, err)
			if got := seqsOf(t, db, user(to), 1<<20); !slices.Equal(got, want) || notifiable != (len(want) > 0) || listed[user(to)] != notifiable {
				r.Fatalf("%v wait, want %v; notifiable: %v, listed: %v", got, want, notifiable, listed[user(to)])
			}
			got, err := db.Beside(ctx, []store.Letter{p.letter(user(-1), user(to), nil)})
			must(t, err)
			queue := store.Usage{Messages: int64(len(want)), Bytes: 5 * int64(len(want))}
			if want := (store.Waiting{Share: queue, Queue: queue, Sender: store.Usage{Messages: all, Bytes: 5 * all}}); append(got, store.Waiting{})[0] != want {
				r.Fatalf("the accounts hold %+v, want %+v", got, want)
			}
		}
		if n, err := db.CountLetters(ctx); n != all || err != nil {
			r.Fatalf("%d letters are counted, want %d (%v)", n, all, err)
		}
		if labels, parcels := rowsOf(t, db, "labels")+heldCount(db), rowsOf(t, db, "parcels")-rowsOf(t, db, "trash"); labels != parcels {
			r.Fatalf("%d parcels have %d labels", parcels, labels)
		}
	})
}

func TestReadersMissNothingWhileLabelsMove(t *testing.T) {
	t.Parallel()
	db := sqliteOpener(t)(t, Options{})
	const commits, kept = 300, 20
	letter := new(postman).letter(user(1), user(2), []byte("hello"))
	var readers sync.WaitGroup
	done := make(chan struct{})
	for _, maxBytes := range []int{3 * letter.Weight(), 1 << 20} {
		readers.Go(func() {
			for seen := false; ; {
				seqs := seqsOf(t, db, user(2), maxBytes)
				if len(seqs) == 0 && seen || len(seqs) > 0 && int(seqs[len(seqs)-1]-seqs[0]) != len(seqs)-1 {
					t.Errorf("a reader got %v", seqs)
					return
				}
				select {
				case <-done:
					return
				default:
					seen = len(seqs) > 0
				}
			}
		})
	}
	for seq := range store.Seq(commits) {
		letter.Seq = seq + 1
		hurry(t, db, sectors/5)
		commit(t, db, []store.Letter{letter}, store.Removal{Recipient: user(2), Seqs: []store.Seq{letter.Seq - kept}})
	}
	close(done)
	readers.Wait()
}

// stalled is an engine whose readers let something happen just before their first statement.
type stalled struct {
	engine
	meanwhile func()
}

type stalledTx struct {
	tx
	meanwhile func()
}

func (s stalled) read(ctx context.Context, work func(tx) error) error {
	return s.engine.read(ctx, func(t tx) error { return work(stalledTx{t, sync.OnceFunc(s.meanwhile)}) })
}

func (t stalledTx) query(s statement, each func(row) error, args ...any) {
	t.meanwhile()
	t.tx.query(s, each, args...)
}

func TestStalledReaderGetsTheFrontOfTheQueue(t *testing.T) {
	t.Parallel()
	db := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()})
	var p postman
	rapid.Check(t, func(r *rapid.T) {
		to := user(int(p.seq))
		var waiting []store.Seq
		work := func() {
			for range rapid.IntRange(1, 4).Draw(r, "commits") {
				letters := make([]store.Letter, rapid.IntRange(1, 3).Draw(r, "letters"))
				for i := range letters {
					letters[i] = p.letter(user(-1), to, nil)
					waiting = append(waiting, letters[i].Seq)
				}
				gone := rapid.IntRange(0, len(waiting)).Draw(r, "how many go")
				from := rapid.IntRange(0, len(waiting)-gone).Draw(r, "from which")
				if rapid.Bool().Draw(r, "labels are written") {
					hurry(t, db, sectors)
				}
				commit(t, db, letters, store.Removal{Recipient: to, Seqs: waiting[from:][:gone]})
				waiting = slices.Delete(waiting, from, from+gone)
			}
		}
		work()
		latest := p.seq
		reader := &DB{opts: db.opts, engine: stalled{db.engine, work}, held: db.held}
		reader.salt.Store(db.salt.Load())
		pages, err := reader.Fetch(t.Context(), []store.Query{{Recipient: to, MaxBytes: rapid.SampledFrom([]int{1, 1 << 10, 1 << 20}).Draw(r, "size")}})
		must(t, err)

		page, rest := pages[0], waiting
		for _, letter := range page.Letters {
			if len(rest) == 0 || letter.Seq != rest[0] {
				r.Fatalf("%d is on the page, where the queue goes on with %v", letter.Seq, rest)
			}
			rest = rest[1:]
		}
		if len(rest) > 0 && rest[0] <= latest && (!page.More || len(page.Letters) == 0) {
			r.Fatalf("the page lacks %d, which has waited all along", rest[0])
		}
	})
}

func TestWhatWaitsInMemoryIsBounded(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	db := opened(t)(OpenSQLite(t.Context(), path, Options{Clock: clockwork.NewFakeClock()}))
	var p postman
	for range 3 * maxHeldInQueue / 2 {
		commit(t, db, []store.Letter{p.letter(user(1), user(2), nil)})
	}
	if n := heldCount(db); n != maxHeldInQueue/2 {
		t.Fatalf("one queue holds %d labels", n)
	}

	// Each commit is made to count for an eighth of a round.
	const commits, batch = 24, 200
	for c := range commits {
		letters := make([]store.Letter, batch)
		for i := range letters {
			letters[i] = p.letter(user(c*batch+i), user(c*batch+i), nil)
		}
		hurry(t, db, sectors/8)
		commit(t, db, letters)
	}
	var toRead int64
	must(t, db.get(t.Context(), `SELECT last_parcel - after_parcel FROM totals, unlabelled`, intInto(&toRead)))
	held, logged, rows := heldCount(db), db.usageLog.accounts(), rowsOf(t, db, "usage_log")
	if held == 0 || held > 4*batch || toRead > 8*batch || logged > 3*4*batch || rows > 8 {
		t.Fatalf("%d labels and %d accounts wait, and a start would read %d parcels and %d rows", held, logged, toRead, rows)
	}

	db = opened(t)(OpenSQLite(t.Context(), crashCopy(t, path), Options{}))
	const sent = 3*maxHeldInQueue/2 + commits*batch
	if n, err := db.CountLetters(t.Context()); n != sent || err != nil || rowsOf(t, db, "labels") != sent || rowsOf(t, db, "unlabelled") != 0 {
		t.Fatalf("after a crash %d letters are counted (%v), and %d labelled", n, err, rowsOf(t, db, "labels"))
	}
}

func TestRecoveredLabelsAreThoseThatWereHeld(t *testing.T) {
	path, opts := tempPath(t), Options{Clock: clockwork.NewFakeClock()}
	db := opened(t)(OpenSQLite(t.Context(), path, opts))
	var p postman
	letters := []store.Letter{p.letter(user(1), user(2), nil), p.letter(user(1), user(2), nil), p.letter(user(1), user(2), nil), p.letter(user(1), user(3), nil)}
	letters[1].Expires, letters[2].Kind, letters[3].ContentType = letters[1].Expires+5, store.Nuke, []byte("receipt")
	commit(t, db, letters)
	want := db.held.queues

	db.held = new(heldLabels)
	must(t, db.write(t.Context(), db.recoverLabels))
	for sector, got := range db.held.queues {
		if !maps.EqualFunc(got, want[sector], slices.Equal) {
			t.Errorf("recovered %+v, want %+v", got, want[sector])
		}
	}
	if heldCount(db) != 3 {
		t.Fatalf("%d labels are held", heldCount(db))
	}

	damage(t, db, &letters[0])
	db = opened(t)(OpenSQLite(t.Context(), crashCopy(t, path), opts))
	if rowsOf(t, db, "labels") != 3 || collect(t, db, user(2), user(3)) != 2 {
		t.Fatal("a damaged parcel has no label, or harms the others")
	}
}

func TestHeldLabelsNeedNoRoomToBeDelivered(t *testing.T) {
	db := sqliteOpener(t)(t, Options{Clock: clockwork.NewFakeClock()})
	var p postman
	letters := make([]store.Letter, 300)
	for i := range letters {
		letters[i] = p.letter(user(0), user(i), nil)
	}
	commit(t, db, letters)
	onWriter(t, db, "PRAGMA max_page_count = 1")
	is(t, db.releaseLabels(t.Context()), store.ErrStorageFull)
	if collect(t, db, user(7)) != 1 || collect(t, db, user(7)) != 0 {
		t.Fatal("the letter is missing, or comes twice")
	}
	onWriter(t, db, "PRAGMA max_page_count = 1000")
}
