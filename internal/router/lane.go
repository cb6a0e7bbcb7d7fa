package router

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// commitEvery spaces out commits that nobody waits for. Larger ones cost less CPU and disk wear.
	commitEvery = 50 * time.Millisecond
	// retryEvery is the pause before what the store has failed is tried again.
	retryEvery = time.Second
	// The mail on its way to the store, over all lanes: from fullBatch it is committed at once,
	// from congestedAt senders wait for their mail, and from overloadedAt new mail is refused.
	fullBatch    = 4 << 20
	congestedAt  = 8 << 20
	overloadedAt = 48 << 20
)

// lane is one goroutine that does the store's work for some of the shards, in order and in batches:
// a fetch sees every letter and removal that was given to the lane before it.
type lane struct {
	router *Router
	wake   Bell
	bytes  atomic.Int64 // of the letters that it holds

	mu        sync.Mutex
	inbox     batch
	roused    bool // the lane will collect its inbox by the next commit, without another poke
	congested bool
	closing   context.Context // not nil once the router is closing

	// Owned by the lane's goroutine.
	pending    batch
	touched    map[proto.ID]int // the recipients in pending, numbered from 0
	nextCommit time.Time
	nextRetry  time.Time
	leftovers
	scratch
}

// batch is work for a lane.
type batch struct {
	letters  []outgoing
	removals []store.Removal
	lookups  []lookup
	fetches  []fetch
	summons  []proto.ID
	chores   []func(context.Context) // run behind the commit
	urgent   bool
}

func (b *batch) hasWrites() bool { return len(b.letters)+len(b.removals) > 0 }

// outgoing is a letter on its way to the store. It owns a reference to its post.
type outgoing struct {
	recipient proto.ID
	seq       store.Seq
	post      *Post
	expires   int64 // 0 until the first attempt
	forced    bool  // its sender has had the receipt, so it cannot be refused
	wake      bool
}

func (o *outgoing) cost() int64 {
	const bookkeeping = 320
	if o.post.broadcast && o.post.body != (store.BodyID{}) {
		return bookkeeping + int64(len(o.post.memory))/8 // its memory is shared
	}
	return bookkeeping + int64(len(o.post.memory))
}

type fetch struct {
	socket *Socket
	skip   []store.Seq
	login  bool
}

func newLane(r *Router) *lane {
	return &lane{router: r, wake: NewBell(), touched: map[proto.ID]int{}}
}

// load is the lane's bytes, scaled so that the limits hold for all lanes together.
func (l *lane) load() int64 { return l.bytes.Load() * int64(len(l.router.lanes)) }

func (l *lane) overloaded() bool { return l.load() >= overloadedAt }

// store takes over an item's post.
func (l *lane) store(recipient proto.ID, it item, wake bool) {
	o := outgoing{recipient: recipient, seq: it.seq, post: it.post, expires: it.post.origin.Expires, forced: it.state == live, wake: wake}
	l.bytes.Add(o.cost())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rouseLocked()
	l.inbox.letters = append(l.inbox.letters, o)
	if l.load() >= fullBatch {
		l.hurryLocked()
		l.noteCongestionLocked()
	}
}

func (l *lane) rouseLocked() {
	if !l.roused {
		l.roused = true
		l.wake.Poke()
	}
}

func (l *lane) noteCongestionLocked() {
	if congested := l.load() >= congestedAt; congested != l.congested {
		l.congested = congested
		if congested {
			l.router.congested.Add(1)
		} else {
			l.router.congested.Add(-1)
		}
	}
}

func (l *lane) remove(recipient proto.ID, seqs []store.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rouseLocked()
	l.inbox.removals = append(l.inbox.removals, store.Removal{Recipient: recipient, Seqs: seqs})
}

func (l *lane) fetch(f fetch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox.fetches = append(l.inbox.fetches, f)
	l.wake.Poke()
}

func (l *lane) locate(q lookup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox.lookups = append(l.inbox.lookups, q)
	l.wake.Poke()
}

func (l *lane) summon(id proto.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox.summons = append(l.inbox.summons, id)
	l.hurryLocked()
}

// later runs chore on the lane, behind a commit of all that it was given before.
func (l *lane) later(chore func(context.Context)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.laterLocked(chore)
}

func (l *lane) laterLocked(chore func(context.Context)) {
	l.inbox.chores = append(l.inbox.chores, chore)
	l.hurryLocked()
}

// hurry has whatever the lane holds committed now.
func (l *lane) hurry() {
	if l.bytes.Load() > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.hurryLocked()
	}
}

func (l *lane) hurryLocked() {
	if !l.inbox.urgent {
		l.inbox.urgent = true
		l.wake.Poke()
	}
}

// do is later, and waits for the chore.
func (l *lane) do(ctx context.Context, chore func(context.Context) error) error {
	done := make(chan error, 1)
	l.mu.Lock()
	if l.closing != nil {
		l.mu.Unlock()
		return store.ErrUnavailable
	}
	l.laterLocked(func(ctx context.Context) { done <- chore(ctx) })
	l.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// flush waits for a commit of all that the lane has been given.
func (l *lane) flush(ctx context.Context) error {
	return l.do(ctx, func(context.Context) error { return nil })
}

func (l *lane) close(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closing = ctx
	l.hurryLocked()
}

func (l *lane) run() {
	clock := l.router.opts.Clock
	timer := clock.NewTimer(retryEvery)
	defer timer.Stop()
	for {
		closing := l.collect()
		now := clock.Now()
		l.work(now, closing != nil)
		var giveUp <-chan struct{}
		if closing != nil {
			if len(l.stranded) == 0 && l.drained() || closing.Err() != nil {
				return
			}
			giveUp = closing.Done()
		}
		l.setTimer(timer)
		select {
		case <-l.wake:
		case <-timer.Chan():
		case <-giveUp:
		}
	}
}

func (l *lane) drained() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.inbox.hasWrites() && len(l.inbox.lookups)+len(l.inbox.chores)+len(l.inbox.summons) == 0
}

func (l *lane) setTimer(timer clockwork.Timer) {
	clock := l.router.opts.Clock
	if l.pending.hasWrites() || l.nextCommit.After(clock.Now()) {
		loop.SetTimer(clock, timer, l.nextCommit)
		return
	}
	if l.hasLeftovers() {
		loop.SetTimer(clock, timer, l.nextRetry)
	} else {
		timer.Stop()
	}
	l.scratch, l.pending = scratch{}, batch{}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.roused = false; l.inbox.hasWrites() {
		l.rouseLocked()
	}
}

// collect moves the inbox to pending.
func (l *lane) collect() (closing context.Context) {
	l.mu.Lock()
	in := l.inbox
	l.inbox = batch{}
	closing = l.closing
	l.mu.Unlock()

	for i := range in.letters {
		l.touch(in.letters[i].recipient)
	}
	for _, removal := range in.removals {
		l.touch(removal.Recipient)
	}
	p := &l.pending
	p.letters = append(p.letters, in.letters...)
	p.removals = append(p.removals, in.removals...)
	p.lookups, p.fetches, p.summons, p.chores, p.urgent = in.lookups, in.fetches, in.summons, in.chores, in.urgent
	return closing
}

func (l *lane) touch(recipient proto.ID) {
	if _, ok := l.touched[recipient]; !ok {
		l.touched[recipient] = len(l.touched)
	}
}

func (l *lane) work(now time.Time, closing bool) {
	// Calls are never cancelled: the store has its own timeouts.
	ctx := context.Background()
	if l.hasLeftovers() && (closing || !now.Before(l.nextRetry)) {
		l.nextRetry = now.Add(retryEvery)
		l.retryLeftovers()
	}
	p := &l.pending
	if p.hasWrites() && (p.urgent || closing || !now.Before(l.nextCommit) || l.readNeedsCommit()) {
		l.commit(ctx, now)
		l.nextCommit = now.Add(commitEvery)
	}
	for _, chore := range p.chores {
		chore(ctx)
	}
	l.lookUp(ctx, p.lookups, now)
	l.answer(ctx, p.fetches, now)
	l.callUsers(ctx, p.summons, now)
	p.chores, p.lookups, p.fetches, p.summons = nil, nil, nil, nil
}

func (l *lane) readNeedsCommit() bool {
	for i := range l.pending.lookups {
		if _, ok := l.touched[l.pending.lookups[i].user]; ok {
			return true
		}
	}
	for _, f := range l.pending.fetches {
		if _, ok := l.touched[f.socket.user.id]; ok {
			return true
		}
	}
	return false
}

type lostMailError int64

func (n lostMailError) Error() string {
	return fmt.Sprintf("%d unconfirmed messages are lost, because the store would not take them", int64(n))
}
