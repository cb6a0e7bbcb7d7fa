package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func TestLiveMailTouchesNoStore(t *testing.T) {
	r, from := start(t), newSender()
	p := r.online(newID())
	r.tell(from, p.user.id, "one")
	r.Typing(from.ID, p.user.id, []byte("typing"))
	r.tell(from, p.user.id, "two")
	if from.Settled() {
		t.Fatal("settled before the write")
	}
	r.same(p.drain(), "one", "typing", "two")
	if commits := r.mail.commits.Load(); commits != 0 || !from.Settled() {
		t.Fatalf("%d commits; settled: %v", commits, from.Settled())
	}
}

func TestPingRidesAlongOrFollowsInTime(t *testing.T) {
	r, from := start(t), newSender()
	p := r.online(newID())
	r.tell(from, p.user.id, "one")
	if p.read(); !p.pong() {
		t.Fatal("the first message had no ping in its write")
	}
	r.tell(from, p.user.id, "two")
	if p.read(); p.pong() {
		t.Fatal("a second ping came at once")
	}
	r.clock.Advance(pingEvery)
	if p.read(); !p.pong() {
		t.Fatal("no ping followed")
	}
	if p.Confirm([]byte{0, 0, 0, 2}) || p.Confirm([]byte{0, 0, 0, 3}) || p.Confirm(nil) {
		t.Fatal("a pong counted that was not asked for")
	}
}

func TestOverdueMailIsStoredAndALatePongDeletesIt(t *testing.T) {
	r, from := start(t), newSender()
	p := r.online(newID())
	r.tell(from, p.user.id, "one")
	p.read()
	r.clock.Advance(4 * time.Second)
	if p.read(); r.waiting(p.user.id) != 0 {
		t.Fatal("stored too early")
	}
	r.clock.Advance(time.Second)
	if p.read(); r.waiting(p.user.id) != 1 || r.wakings() != 1 {
		t.Fatalf("%d stored, %d wakings", r.waiting(p.user.id), r.wakings())
	}
	if p.pong(); r.waiting(p.user.id) != 0 {
		t.Fatal("the late pong deleted nothing")
	}
}

func TestAnUploadingPhoneIsNotWoken(t *testing.T) {
	r := start(t)
	p := r.online(newID())
	r.tell(newSender(), p.user.id, "one")
	p.read()
	r.clock.Advance(5 * time.Second)
	now := r.now()
	now.Uploading = true
	p.Fill(nil, now)
	if r.waiting(p.user.id) != 1 || r.wakings() != 0 {
		t.Fatalf("%d stored, %d wakings", r.waiting(p.user.id), r.wakings())
	}
}

func TestUnconfirmedMailPassesQuotas(t *testing.T) {
	r, from := start(t), newSender()
	p := r.online(newID())
	for i := range 1200 {
		r.tell(from, p.user.id, fmt.Sprint(i))
	}
	p.read()
	p.Leave()
	r.tell(from, p.user.id, "one too many")
	if stored, refusals := r.waiting(p.user.id), from.Refusals(); stored != 1200 || len(refusals) != 1 || !errors.Is(refusals[0], store.ErrShareFull) {
		t.Fatalf("%d stored, refusals %v", stored, refusals)
	}
}

func TestAFifthSocketEvictsTheOldest(t *testing.T) {
	r, id := start(t), newID()
	var phones []*phone
	for range maxSockets + 1 {
		phones = append(phones, r.online(id))
	}
	for i, p := range phones {
		if p.read(); p.news.Evicted != (i == 0) {
			t.Errorf("socket %d: evicted is %v", i, p.news.Evicted)
		}
	}
}

func TestHoldDependsOnTheRecipient(t *testing.T) {
	for _, plus := range []bool{false, true} {
		r, id := start(t), newID()
		r.opts.EveryoneHasPlus = plus
		r.tell(newSender(), id, "one")
		r.quiesce()
		r.clock.Advance(proto.Hold + time.Second)
		if kept := r.waiting(id) == 1; kept != plus {
			t.Fatalf("with Plus %v, kept is %v", plus, kept)
		}
		r.clock.Advance(proto.PlusHold - proto.Hold)
		r.same(r.online(id).drain())
	}
}

func (r *rig) nuke(from *Sender, to proto.ID, envelope string) {
	p := NewNuke(from, proto.Text(envelope), int64(len(envelope)), r.clock.Now())
	if err := r.Send(p, to); err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) blocked(id proto.ID) bool {
	return errors.Is(r.Transact(r.t.(*testing.T).Context(), newID(), newID(), func(from *Sender) error {
		return r.send(from, id, "probe")
	}), ErrBlocked)
}

func TestNukeBlocksUntilALoginAfterItsConfirmation(t *testing.T) {
	r, from, id := start(t), newSender(), newID()
	r.tell(from, id, "before")
	r.nuke(from, id, "first")
	r.nuke(from, id, "second")
	r.tell(from, id, "after")
	if !r.blocked(id) || len(from.Refusals()) != 1 {
		t.Fatal("mail passed the block")
	}
	r.online(id).Leave()
	p := r.online(id)
	r.same(p.drain(), "before", "second")
	if !r.blocked(id) {
		t.Fatal("the block was lifted by a login before the confirmation")
	}
	p.Leave()
	r.online(id).Leave()
	if r.blocked(id) {
		t.Fatal("the block outlived the login")
	}
}

func TestASecondNukeDoesNotExtendTheBlock(t *testing.T) {
	r, id := start(t), newID()
	r.nuke(newSender(), id, "first")
	r.quiesce()
	r.clock.Advance(proto.NukeBlock - time.Hour)
	r.nuke(newSender(), id, "second")
	r.quiesce()
	r.clock.Advance(time.Hour + time.Second)
	if r.blocked(id) {
		t.Fatal("still blocked")
	}
}

func TestBarredUserIsEvictedAndGetsNoMail(t *testing.T) {
	r := start(t)
	p := r.online(newID())
	_, err := r.db.Decide(t.Context(), p.user.id, store.Barred, true)
	if err := errors.Join(err, r.Refresh(t.Context(), p.user.id)); err != nil {
		t.Fatal(err)
	}
	if p.read(); !p.news.Evicted || !r.blocked(p.user.id) {
		t.Fatalf("evicted: %v", p.news.Evicted)
	}
}

func TestBroadcastSkipsTheBlockedAndReportsAnOutageOnce(t *testing.T) {
	r, from, nuked, away := start(t), newSender(), newID(), newID()
	r.nuke(newSender(), nuked, "nuke")
	broadcast := func(members ...proto.ID) []error {
		p := r.message(from, "all")
		r.Broadcast(p, members)
		r.quiesce()
		return from.Refusals()
	}
	if refusals := broadcast(nuked, away); refusals != nil || r.waiting(away) != 1 || r.waiting(nuked) != 1 {
		t.Fatalf("refusals %v", refusals)
	}
	r.mail.down.Store(true)
	if refusals := broadcast(away, newID(), newID()); len(refusals) != 1 {
		t.Fatalf("refusals %v", refusals)
	}
}

func TestChatGoesOnWhileTheStoreIsDown(t *testing.T) {
	r, from, id := start(t), newSender(), newID()
	r.tell(from, id, "waiting")
	r.quiesce()
	r.mail.down.Store(true)

	first := r.online(id)
	r.tell(from, id, "unconfirmed")
	r.same(first.read(), "unconfirmed")
	first.Leave()
	r.tell(from, id, "refused")
	second := r.online(id)
	r.same(second.drain(), "unconfirmed")
	if refusals := from.Refusals(); len(refusals) != 1 || !errors.Is(refusals[0], store.ErrUnavailable) {
		t.Fatalf("refusals %v", refusals)
	}

	r.mail.down.Store(false)
	r.same(second.drain(), "waiting")
	if left := r.waiting(id); left != 0 {
		t.Fatalf("%d letters are left", left)
	}
}

func TestARemovalThatFailedRepeatsNothing(t *testing.T) {
	r, id := start(t), newID()
	r.tell(newSender(), id, "once")
	p := r.online(id)
	r.same(p.read(), "once")
	r.mail.down.Store(true)
	p.pong()
	r.quiesce()
	r.mail.down.Store(false)
	r.same(r.online(id).drain())
	if left := r.waiting(id); left != 0 {
		t.Fatalf("%d letters are left", left)
	}
}

func TestAnOverdrawnBudgetSpillsLargeMailAndPassesSmall(t *testing.T) {
	r, from := start(t), newSender()
	small, large := r.online(newID()), r.online(newID())
	r.budget.Charge(1 << 30)
	long := strings.Repeat("x", 100<<10)
	r.tell(from, small.user.id, "short")
	r.tell(from, large.user.id, long, "behind it")
	r.same(small.drain(), "short")
	r.same(large.drain())
	r.budget.Charge(-1 << 30)
	r.same(large.drain(), long, "behind it")
}

func TestASpentBudgetOnlyDelaysLargeMail(t *testing.T) {
	r := start(t)
	p, long := r.online(newID()), strings.Repeat("x", 100<<10)
	r.budget.Charge(64 << 20)
	r.tell(newSender(), p.user.id, long)
	if r.same(p.drain(), long); r.Stats().Stored != 1 {
		t.Fatal("it did not go through the store")
	}
}

func TestTypingIsDroppedForACloggedSocket(t *testing.T) {
	r := start(t)
	p := r.online(newID())
	r.Typing(newID(), p.user.id, []byte("typing"))
	now := r.now()
	now.Clogged = true
	if out, _ := p.Fill(nil, now); len(out) > 0 {
		t.Fatalf("wrote %q", out)
	}
}

func TestTypingOutlastsMailThatGoesThroughTheStore(t *testing.T) {
	r, from := start(t), newSender()
	p := r.online(newID())
	held := make(chan struct{})
	r.lanes[0].later(func(context.Context) { <-held })
	r.Nudged(p.user.id)
	r.Typing(from.ID, p.user.id, []byte("typing"))
	err := r.Send(r.message(from, "stored").Durable(), p.user.id)
	if close(held); err != nil {
		t.Fatal(err)
	}
	r.same(slices.Sorted(slices.Values(p.drain())), "stored", "typing")
}

func TestMailForADeadSocketWakesThePhone(t *testing.T) {
	overdue := func(p *phone) {
		p.rig.quiesce()
		p.read()
		p.rig.clock.Advance(5 * time.Second)
		p.read()
	}
	sendStored := func(p *phone) {
		post := p.rig.message(newSender(), "stored").Durable()
		_ = p.rig.Send(post, p.user.id)
	}
	for name, scene := range map[string]func(*rig, *phone){
		"it came through the store": func(_ *rig, dead *phone) {
			sendStored(dead)
			overdue(dead)
		},
		"the socket closes first": func(r *rig, dead *phone) {
			sendStored(dead)
			r.quiesce()
			dead.Leave()
		},
		"the socket takes over": func(r *rig, dead *phone) {
			newer := r.online(dead.user.id)
			r.tell(newSender(), dead.user.id, "unconfirmed")
			newer.read()
			newer.Leave()
			overdue(dead)
		},
		"the socket takes over with a ping unanswered": func(r *rig, dead *phone) {
			r.tell(newSender(), dead.user.id, "old")
			dead.read()
			newer := r.online(dead.user.id)
			newer.drain()
			overdue(dead)
			newer.Leave()
			r.tell(newSender(), dead.user.id, "new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			if scene(r, r.online(newID())); r.wakings() != 1 {
				t.Fatalf("%d wakings", r.wakings())
			}
		})
	}
}
