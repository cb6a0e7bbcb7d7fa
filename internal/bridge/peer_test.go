package bridge

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

// unlinked returns the two peers of a bridge that has a router and runs nothing.
func unlinked(t *testing.T, db *sqldb.DB, clock clockwork.Clock) (first, second *peer) {
	b := New(Options{Peers: make([]config.Peer, 2), DB: db, Mail: db, Clock: clock, Log: quiet})
	for i, p := range b.peers {
		p.number, _ = db.Peer(t.Context(), []byte{byte(i)})
	}
	b.router = router.New(router.Options{Mail: db, Standings: db, Budget: loop.NewBudget(1 << 20), Clock: clock, Log: quiet})
	t.Cleanup(func() { filestest.Must(t, b.router.Close(context.Background())) })
	b.ready.Store(true)
	return b.peers[0], b.peers[1]
}

// claim has the peer claim a user, and tells whether it is their home then.
func (p *peer) claim(t *testing.T, user proto.ID, version int64) bool {
	t.Helper()
	claims := []wire.Claim{{Tag: tagOf(user), Version: version, Stamp: noon.UnixMilli() + version}}
	filestest.Must(t, p.applyClaims(t.Context(), new(link), claims))
	return p.isHomeOf(t, user)
}

func (p *peer) isHomeOf(t *testing.T, user proto.ID) bool {
	t.Helper()
	homes, err := p.opts.DB.Homes(t.Context(), []store.Tag{tagOf(user)})
	filestest.Must(t, err)
	return homes[0].At(p.number)
}

// bring has the peer send a batch, as the first of a stream.
func (p *peer) bring(t *testing.T, letters ...wire.Letter) []wire.Verdict {
	t.Helper()
	_, turn, err := p.takeReceipt(t.Context())
	filestest.Must(t, err)
	order := newOrder(p.nodeNumber(), noon, func(proto.ID, func(*store.Letter)) error { return nil })
	verdicts, err := (&intake{peer: p, link: new(link), turn: turn, order: order}).take(t.Context(), letters)
	filestest.Must(t, err)
	return verdicts
}

// A copy is deleted when the link that brought it ends before its letter has come.
func TestFileWhoseCopyIsGoneIsAskedForAgain(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		user := proto.ID{1}
		p.claim(t, user, 1)
		letter := wire.Letter{Recipient: user, Seq: 1, Expires: noon.Add(proto.Hold).Unix(), Hops: 1, Kind: store.Offer, Body: store.BodyID{1}, Size: 1}
		if verdicts := p.bring(t, letter); verdicts[0] != wire.NoBody {
			t.Errorf("the verdict is %d", verdicts[0])
		}
	})
}

// A queue that came twice in one turn would have its letters twice in one batch.
func TestBacklogGivesEachQueueOnceInATurn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		b.init()
		owed := map[proto.ID]bool{}
		users := rapid.Map(rapid.ByteMax(2), func(n byte) proto.ID { return proto.ID{n} })
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				user := users.Draw(t, "user")
				b.add(user)
				owed[user] = true
			},
			"renew": func(t *rapid.T) {
				if user := users.Draw(t, "user"); b.renew(user) {
					owed[user] = true
				}
			},
			"forget": func(t *rapid.T) { b.forget(users.Draw(t, "user")) },
			"take": func(t *rapid.T) {
				for _, user := range b.take(rapid.IntRange(1, 4).Draw(t, "most")) {
					if !owed[user] {
						t.Fatalf("user %d came twice", user[0])
					}
					delete(owed, user)
				}
			},
		})
		if left := b.take(queuesPerBatch); len(left) != len(owed) {
			t.Fatalf("%d queues are left, of %d", len(left), len(owed))
		}
	})
}

func TestUnknownRecipientEndsOnlyTheClaimThatWasUsed(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		gone, back := proto.ID{1}, proto.ID{2}
		p.claim(t, gone, 1)
		p.claim(t, back, 2)
		var l load
		f := newForwarder(p, nil, nil)
		_, err := f.choose(t.Context(), &l, []proto.ID{gone, back})
		filestest.Must(t, err)
		l.Letters, l.stored = make([]wire.Letter, 2), []*store.Letter{{Recipient: gone}, {Recipient: back}}

		p.claim(t, back, 3) // a login, read while the answer is on its way
		near, far := net.Pipe()
		defer near.Close()
		go func() {
			_ = wire.Read(far, new(wire.Batch))
			_ = wire.Write(far, &wire.Verdicts{Verdicts: []wire.Verdict{wire.Stranger, wire.Stranger}})
		}()
		f.stream = near
		filestest.Must(t, f.send(t.Context(), &l))
		if p.isHomeOf(t, gone) || !p.isHomeOf(t, back) {
			t.Error("the wrong claim has ended")
		}
		if f.reopenDue(noon.Add(firstPause)); !slices.Contains(f.backlog.take(2), back) {
			t.Error("the mail is not offered again")
		}
	})
}

func TestCopyIsKeptForALetterThatWasPutOff(t *testing.T) {
	letter := &store.Letter{Recipient: proto.ID{1}, Seq: 7, Kind: store.Offer, Body: store.BodyID{1}}
	for name, end := range map[string]func(*forwarder){
		"the letter is stored": func(f *forwarder) { f.aside[letter.Recipient].reopen() },
		"the copy is lost":     func(f *forwarder) { f.copies.Remove(letter.Body) },
		"other files need room": func(f *forwarder) {
			for i := range maxUploads / 2 {
				f.uploads.byBody[store.BodyID{2, byte(i)}] = new(upload)
			}
		},
	} {
		f := newForwarder(New(Options{Peers: make([]config.Peer, 1), Log: quiet}).peers[0], nil, nil)
		reserved, release := context.WithCancel(t.Context())
		f.uploads.byBody = map[store.BodyID]*upload{
			letter.Body: {copied: true, release: release, letters: []wire.Entry{{Recipient: letter.Recipient, Sent: letter.Seq}}},
		}
		f.copies.Add(letter.Body, store.BodyID{9})
		f.asideOf(letter.Recipient).hold(letter)
		if f.collectUploads(noon); reserved.Err() != nil {
			t.Fatal("the copy was given up")
		}
		end(f)
		if f.collectUploads(noon); reserved.Err() == nil {
			t.Errorf("%s, and the copy is still reserved", name)
		}
	}
}

func TestBlockLeavesWithItsNukeUnlessThatHasComeBack(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		ctx, until := t.Context(), noon.Add(time.Hour).Unix()
		near, far := net.Pipe()
		session, err := yamux.Client(near, nil)
		filestest.Must(t, errors.Join(err, session.Close(), far.Close()))
		f := &forwarder{peer: p, link: &link{session: session}}

		away, back := proto.ID{1}, proto.ID{2}
		refusals, err := db.Commit(ctx, []store.Letter{
			{Recipient: away, Seq: 1, Kind: store.Nuke, Expires: until},
			{Recipient: back, Seq: 2, Kind: store.Nuke, Expires: until},
			{Recipient: back, Seq: 3, Kind: store.Nuke, Expires: until, Hops: 2}, // ahead of the answer
		}, nil)
		filestest.Must(t, errors.Join(append(refusals, err, db.Block(ctx, until, away), db.Block(ctx, until, back))...))

		filestest.Must(t, f.discard(ctx, []wire.Entry{{Recipient: away, Sent: 1, Nuke: true}, {Recipient: back, Sent: 2, Nuke: true}}))
		standings, err := db.Standings(ctx, []proto.ID{away, back})
		if !slices.Equal(standings, []store.Standing{{}, {BlockedUntil: until}}) {
			t.Errorf("the standings are %+v (%v)", standings, err)
		}
	})
}

func TestClaimsOfEachPeerAreLimited(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		greedy, modest := unlinked(t, db, clock)
		greedy.reader.count, greedy.reader.recountAt = maxClaims-1, noon.Add(recountEvery)
		if !greedy.claim(t, proto.ID{1}, 1) || greedy.claim(t, proto.ID{2}, 2) {
			t.Error("the limit is not where it should be")
		}
		if !modest.claim(t, proto.ID{2}, 1) {
			t.Error("one peer has used up another's claims")
		}
		if clock.Advance(recountEvery + time.Second); !greedy.claim(t, proto.ID{3}, 3) {
			t.Error("the claims were not counted again")
		}
	})
}

func TestOnlyTheHomeHasAPushToken(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		ctx, user, tokens := t.Context(), proto.ID{1}, p.PushTokens(db)
		filestest.Must(t, tokens.PutPushToken(ctx, user, "token", noon.Add(time.Hour).Unix()))
		p.claim(t, user, 1)
		if _, err := tokens.PushToken(ctx, user); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("after a move: %v", err)
		}
		filestest.Must(t, p.record(ctx, happenings{user: noon.UnixMilli()}, map[proto.ID]bool{}))
		if token, err := tokens.PushToken(ctx, user); token != "token" {
			t.Errorf("after the return: %v", err)
		}
	})
}

func TestLatestLoginWinsHoweverLateTheOtherIsRecorded(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		p, _ := unlinked(t, db, clock)
		ctx := t.Context()
		for i, c := range []struct {
			theirsAfter   time.Duration
			recordedFirst bool
		}{{time.Millisecond, true}, {time.Millisecond, false}, {-time.Millisecond, true}, {-time.Millisecond, false}} {
			user, login := proto.ID{byte(1 + i)}, clock.Now()
			p.Arrived(user, login)
			if clock.Advance(time.Second); c.recordedFirst {
				filestest.Must(t, p.recordLogins())
			}
			theirs := wire.Claim{Tag: tagOf(user), Version: int64(1 + i), Stamp: login.Add(c.theirsAfter).UnixMilli()}
			filestest.Must(t, errors.Join(p.applyClaims(ctx, new(link), []wire.Claim{theirs}), p.recordLogins()))
			// A handover knows a former user by the id.
			homes, err := db.Homes(ctx, []store.Tag{theirs.Tag})
			if filestest.Must(t, err); homes[0].At(p.number) != (c.theirsAfter > 0) || homes[0].ID != user {
				t.Errorf("%+v: the home is %+v", c, homes[0])
			}
		}
	})
}

func TestVersionsNeverGoBack(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, _ *clockwork.FakeClock) {
		filestest.Must(t, errors.Join(db.SkipVersions(t.Context(), noon.UnixMicro()), db.SkipVersions(t.Context(), 1)))
		if _, latest, err := db.OwnClaims(t.Context(), 0, 1); latest != noon.UnixMicro() {
			t.Errorf("the version is %d (%v)", latest, err)
		}
	})
}
