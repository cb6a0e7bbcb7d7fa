package bridge

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/sqldb"
)

// laden stores two letters for a user whose home is the peer, and notes the first as its cargo.
func laden(t *testing.T, p *peer, user proto.ID, kind store.Kind) *forwarder {
	t.Helper()
	ctx, f := t.Context(), newForwarder(p, nil, nil)
	p.claim(t, user, 1)
	letters := make([]store.Letter, 2)
	for i := range letters {
		letters[i] = store.Letter{Recipient: user, Seq: store.Seq(i + 1), Kind: kind, Expires: noon.Add(proto.Hold).Unix()}
		if wire.IsFile(kind) {
			letters[i].Body, letters[i].MessageID, letters[i].Size = store.BodyID{1, byte(kind), byte(i)}, store.BodyID{2, byte(i)}, 1
			reservation := store.Reservation{Body: letters[i].Body, Size: 1, Allowance: 100, Until: letters[i].Expires}
			filestest.Must(t, p.opts.DB.(store.Bodies).Reserve(ctx, reservation))
		}
	}
	refusals, err := p.opts.Mail.Commit(ctx, letters, nil)
	filestest.Must(t, errors.Join(append(refusals, err)...))
	l := load{Batch: wire.Batch{Letters: make([]wire.Letter, 1)}, stored: []*store.Letter{&letters[0]}}
	_, err = f.choose(ctx, &l, []proto.ID{user})
	filestest.Must(t, errors.Join(err, f.noteCargo(ctx, &l)))
	return f
}

// served returns what a socket of the user would be given.
func (b *Bridge) served(t *testing.T, user proto.ID) (seqs []store.Seq) {
	t.Helper()
	_, err := b.loadDoubts(t.Context())
	filestest.Must(t, err)
	pages, err := b.Mail().Fetch(t.Context(), []store.Query{{Recipient: user, MaxBytes: pageBytes}})
	filestest.Must(t, err)
	for _, l := range pages[0].Letters {
		seqs = append(seqs, l.Seq)
	}
	return seqs
}

func TestDoubtHoldsUpAQueueThenItsLettersThenNothing(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		first, second := unlinked(t, db, clock)
		user := proto.ID{1}
		laden(t, first, user, store.Message)
		second.claim(t, user, 2)
		for _, step := range []struct {
			wait              time.Duration
			forwarded, served []store.Seq
		}{
			{0, nil, []store.Seq{2}},
			{overtakenAfter, []store.Seq{2}, []store.Seq{2}},
			{doubtLasts - overtakenAfter, []store.Seq{1, 2}, []store.Seq{1, 2}},
		} {
			clock.Advance(step.wait)
			var l load
			f := newForwarder(second, nil, nil)
			ours, err := f.choose(t.Context(), &l, []proto.ID{user})
			filestest.Must(t, errors.Join(err, f.pack(t.Context(), &l, ours, make([]bool, len(ours)))))
			var forwarded []store.Seq
			for _, letter := range l.Letters {
				forwarded = append(forwarded, letter.Seq)
			}
			if served := first.served(t, user); !slices.Equal(forwarded, step.forwarded) || !slices.Equal(served, step.served) {
				t.Errorf("after %v, %v is forwarded and %v served", clock.Since(noon), forwarded, served)
			}
		}
	})
}

func TestDoubtEndsBeforeTheHoldDoes(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		user := proto.ID{1}
		clock.Advance(proto.Hold - time.Minute)
		laden(t, p, user, store.Message)
		if served := p.served(t, user); !slices.Equal(served, []store.Seq{2}) {
			t.Errorf("at first %v is served", served)
		}
		clock.Advance(time.Minute / 2)
		if served := p.served(t, user); !slices.Equal(served, []store.Seq{1, 2}) {
			t.Errorf("near the end of the hold %v is served", served)
		}
	})
}

type wakes chan proto.ID

func (w wakes) Wake(recipient, _ proto.ID, _ []byte) { offer(w, recipient) }

func TestEndOfADoubtWakesAUserWhoHasLeft(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		user, woken := proto.ID{1}, make(wakes, 1)
		p.router = router.New(router.Options{Mail: p.Mail(), Standings: db, Waker: woken, Budget: loop.NewBudget(1 << 20), Clock: clock, Log: quiet})
		defer p.router.Close(t.Context())
		laden(t, p, user, store.Message)
		p.served(t, user)
		clock.Advance(doubtLasts)
		p.served(t, user)
		servicetest.Eventually(t, "the user is woken", func() bool { return len(woken) > 0 })
	})
}

func TestFilesInDoubtAreNotListed(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		first, second := unlinked(t, db, clock)
		offered, inline, claims := proto.ID{1}, proto.ID{2}, first.FileClaims(db)
		laden(t, first, offered, store.Offer)
		f := laden(t, second, inline, store.Inline)
		first.served(t, offered)
		if offers, more, err := claims.Offers(t.Context(), offered, 0, 1); len(offers) != 1 || offers[0].Seq != 2 || more {
			t.Errorf("the offers are %+v (%v)", offers, err)
		}
		if next, _, err := claims.NextInline(t.Context(), inline); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("the next file is %+v (%v)", next, err)
		}
		filestest.Must(t, f.settleCargo(t.Context(), nil))
		if next, _, err := claims.NextInline(t.Context(), inline); next.Seq != 1 {
			t.Errorf("once the link is back, the next file is %+v (%v)", next, err)
		}
	})
}

func TestQueueWhoseHomeHasJustChangedIsNotSent(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		first, second := unlinked(t, db, clock)
		ctx, f, users := t.Context(), newForwarder(first, nil, nil), []proto.ID{{1}, {2}}
		var l load
		for _, user := range users {
			first.claim(t, user, 1)
			l.Letters = append(l.Letters, wire.Letter{Recipient: user})
			l.stored = append(l.stored, &store.Letter{Recipient: user, Seq: 1, Expires: noon.Add(proto.Hold).Unix()})
		}
		_, err := f.choose(ctx, &l, users)
		second.claim(t, users[0], 2)
		filestest.Must(t, errors.Join(err, f.noteCargo(ctx, &l)))
		doubts, err := first.readDoubts(ctx, nil)
		if len(l.Letters) != 1 || l.Letters[0].Recipient != users[1] || len(l.stored) != 1 || len(doubts) != 1 || !doubts[users[1]].has(1) {
			t.Errorf("%+v is sent, and %v noted (%v)", l.Letters, doubts, err)
		}
	})
}

// A letter that has come back to a relay may have the sequence that it had there before.
func TestReceiptDeletesOnlyWhatWasUnanswered(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		user := proto.ID{1}
		f := laden(t, p, user, store.Message)
		filestest.Must(t, f.settleCargo(t.Context(), []wire.Entry{{Recipient: user, Sent: 2}}))
		if served := p.served(t, user); !slices.Equal(served, []store.Seq{1, 2}) {
			t.Errorf("%v is left", served)
		}
	})
}

func TestLateReceiptSparesALetterThatMayHaveComeBack(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		user, returned := proto.ID{1}, router.SeqAt(noon.UnixMicro(), p.nodeNumber())
		f := laden(t, p, user, store.Message)
		refusals, err := db.Commit(t.Context(), []store.Letter{{Recipient: user, Seq: returned, Hops: maxHops, Expires: noon.Add(proto.Hold).Unix()}}, nil)
		filestest.Must(t, errors.Join(append(refusals, err)...))
		clock.Advance(doubtLasts)
		filestest.Must(t, f.settleCargo(t.Context(), []wire.Entry{{Recipient: user, Sent: 1}, {Recipient: user, Sent: returned}}))
		if served := p.served(t, user); !slices.Equal(served, []store.Seq{2, returned}) {
			t.Errorf("%v is left", served)
		}
	})
}

// Queues that are read in vain, as those set aside are, must not keep the peer's record of delivered mail alive.
func TestPeerMayForgetABatchWhileQueuesAreReadInVain(t *testing.T) {
	p, other, rig := withFiles(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	p.number, _ = rig.DB.Peer(ctx, p.Key)
	user, now := proto.ID{1}, rig.Time.Now()
	filestest.Must(t, p.applyClaims(ctx, new(link), []wire.Claim{{Tag: tagOf(user), Version: 1, Stamp: now.UnixMilli()}}))
	refusals, err := rig.DB.Commit(ctx, []store.Letter{{Recipient: user, Seq: 1, Expires: now.Add(proto.Hold).Unix()}}, nil)
	filestest.Must(t, errors.Join(append(refusals, err)...))

	l := linkTo(t, other)
	near, far := net.Pipe()
	var running sync.WaitGroup
	defer running.Wait()
	defer near.Close()
	defer cancel()
	running.Go(func() { _ = p.forward(ctx, l, near) })
	var forgotten atomic.Bool
	running.Go(func() {
		var batch wire.Batch
		for answer, taken := wire.Message(new(wire.Receipt)), false; exchange(far, answer, &batch) == nil; batch = (wire.Batch{}) {
			forgotten.Store(taken && len(batch.Letters) == 0)
			answer, taken = &wire.Verdicts{Verdicts: make([]wire.Verdict, len(batch.Letters))}, taken || len(batch.Letters) > 0
		}
	})
	servicetest.Eventually(t, "an empty batch follows", func() bool {
		if f := p.forwarder.Load(); f != nil {
			f.backlog.add(user)
		}
		return forgotten.Load()
	})
}

func TestReturningLetterOutlivesTheDeletionOfItsOldCopy(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		ctx, user, expires := t.Context(), proto.ID{1}, noon.Add(proto.Hold).Unix()
		p.claim(t, user, 1)
		old := []store.Removal{{Recipient: user, Seqs: []store.Seq{router.SeqAt(noon.UnixMicro(), p.nodeNumber())}}}
		filestest.Must(t, db.AddCargo(ctx, store.Cargo{Peer: store.Here, Expires: expires, Letters: old}))

		verdicts := p.bring(t, wire.Letter{Recipient: user, Seq: router.SeqAt(noon.UnixMicro(), 0), Expires: expires, Hops: maxHops})
		p.deleteTaken(ctx)
		if served := p.served(t, user); verdicts[0] != wire.Stored || len(served) != 1 {
			t.Errorf("the verdict is %v, and %v is left", verdicts[0], served)
		}
	})
}
