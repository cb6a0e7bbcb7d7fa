package bridge

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// maxHops is how many links a letter may cross. After that it waits where it is.
	maxHops = 3
	// A batch takes a page from each of so many queues, until it has so many bytes.
	queuesPerBatch = 1024
	batchBytes     = 2 << 20
	pageBytes      = 256 << 10
	pagesAtOnce    = 16
	// After a batch the forwarder rests for a time that grows with it: larger ones cost less for
	// each letter, and a single letter goes at once.
	restPerLetter = 50 * time.Microsecond
	longestRest   = 100 * time.Millisecond
	// doubtLasts is how long the queues of an unanswered batch are kept from other peers.
	doubtLasts = time.Minute
	// idleAfter is the quiet after which both sides forget the last batch.
	idleAfter = time.Second
)

// forwarder sends queues to a peer over one stream, one batch at a time. Except for its backlog it
// belongs to one goroutine.
type forwarder struct {
	*peer
	link    *link
	stream  net.Conn
	backlog backlog
	aside   map[proto.ID]*setAside
	uploads uploads
}

// keepSending forwards over the newest link, whenever this node has one and no other node sends.
func (p *peer) keepSending() {
	for p.ctx.Err() == nil {
		l := p.newest()
		if l == nil {
			p.await(p.ctx, p.relinked, time.Hour)
			continue
		}
		ctx, cancel := context.WithCancel(l.ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			defer cancel()
			for p.await(ctx, p.relinked, time.Hour) && p.newest() == l {
				continue
			}
		})
		p.whileLeased(ctx, func(ctx context.Context) {
			_ = l.call(ctx, wire.ForMail, func(stream net.Conn) error { return p.forward(ctx, l, stream) })
		})
		p.sleep(ctx, retryEvery)
		cancel()
		watching.Wait()
	}
}

func (p *peer) forward(ctx context.Context, l *link, stream net.Conn) error {
	f := &forwarder{peer: p, link: l, stream: stream, aside: map[proto.ID]*setAside{}}
	f.backlog.init()
	ctx, cancel := context.WithCancel(ctx)
	defer f.uploads.running.Wait()
	defer cancel()

	var receipt wire.Receipt
	if err := wire.Read(stream, &receipt); err != nil {
		return err
	}
	if err := f.discard(ctx, receipt.Entries); err != nil {
		return err
	}
	// Mail must not go to a home that the user has left while the link was down.
	if err := p.readClaims(ctx, l); err != nil {
		return err
	}
	p.files.Nudge()
	p.forwarder.Store(f)
	defer p.waiting.scan.Poke() // for queues in the backlog whose home has changed
	defer p.forwarder.Store(nil)
	p.waiting.scan.Poke()

	for idle, busyAt := false, (time.Time{}); ; {
		now := p.opts.Clock.Now()
		f.collectUploads(now)
		pause := f.reopenDue(now)
		if users := f.backlog.take(queuesPerBatch); len(users) > 0 {
			sent, err := f.round(ctx, users)
			if err != nil {
				return err
			}
			idle, busyAt = false, now
			p.sleep(ctx, min(time.Duration(sent)*restPerLetter, longestRest))
			continue
		}
		if !idle && now.Sub(busyAt) >= idleAfter {
			if err := f.forgetBatch(ctx); err != nil {
				return err
			}
			idle = true
		}
		if !idle {
			pause = min(pause, idleAfter)
		}
		if !p.await(ctx, f.backlog.news, pause) {
			return ctx.Err()
		}
	}
}

func (f *forwarder) forgetBatch(ctx context.Context) error {
	if _, _, err := f.opts.DB.Carry(ctx, f.number, nil, 0); err != nil {
		return err
	}
	return exchange(f.stream, &wire.Batch{}, &wire.Verdicts{})
}

// reopenDue puts the queues whose pause is over in the backlog, and returns the time to the next.
func (f *forwarder) reopenDue(now time.Time) time.Duration {
	next := time.Hour
	for user, aside := range f.aside {
		switch left := aside.retryAt.Sub(now); {
		case aside.retryAt.IsZero():
		case left <= 0:
			aside.reopen()
			f.backlog.add(user)
		default:
			next = min(next, left)
		}
	}
	return next
}

func (f *forwarder) asideOf(user proto.ID) *setAside {
	if f.aside[user] == nil {
		f.aside[user] = new(setAside)
	}
	return f.aside[user]
}

// load is a batch, and the same letters as they are stored.
type load struct {
	wire.Batch
	stored []*store.Letter
	bytes  int
	// claims is the homes by which the queues were chosen.
	claims []store.Home
}

func (l *load) full() bool { return l.bytes >= batchBytes || len(l.Letters) >= wire.MaxLetters }

// round sends the fronts of some queues, and acts on the answers.
func (f *forwarder) round(ctx context.Context, users []proto.ID) (sent int, err error) {
	now := f.opts.Clock.Now()
	homes, noted, err := f.opts.DB.Carry(ctx, f.number, tagsOf(users), now.Add(doubtLasts).Unix())
	if err != nil {
		return 0, err
	}
	var ours []proto.ID
	for i, user := range users {
		switch {
		case noted[i]:
			ours = append(ours, user)
		case homes[i].At(f.number): // on its way to the last home
			f.asideOf(user).retry(now)
		default:
			delete(f.aside, user)
			f.backlog.forget(user)
			f.waiting.add(true, user)
		}
	}
	// In this order, so that what a user has confirmed before leaving is gone from their page.
	present := f.router.Present(ctx, ours)
	if err := f.router.Flush(ctx); err != nil {
		return 0, err
	}
	l := load{claims: homes}
	for at := 0; at < len(ours); at += pagesAtOnce {
		if l.full() {
			f.backlog.add(ours[at:]...)
			break
		}
		end := min(at+pagesAtOnce, len(ours))
		if err := f.pack(ctx, &l, ours[at:end], present[at:end]); err != nil {
			return 0, err
		}
	}
	if len(l.Letters) > 0 {
		if err := f.send(ctx, &l); err != nil {
			return 0, err
		}
	}
	for _, user := range ours {
		if aside := f.aside[user]; aside != nil && aside.seqs == nil && aside.retryAt.IsZero() {
			delete(f.aside, user)
		}
	}
	if !f.backlog.pending() {
		_, _, err = f.opts.DB.Carry(ctx, f.number, nil, 0)
	}
	return len(l.Letters), err
}

func (f *forwarder) pack(ctx context.Context, l *load, users []proto.ID, present []bool) error {
	queries := make([]store.Query, len(users))
	for i, user := range users {
		if queries[i] = (store.Query{Recipient: user, MaxBytes: pageBytes}); f.aside[user] != nil {
			queries[i].Skip = f.aside[user].seqs
		}
	}
	pages, err := f.opts.Mail.Fetch(ctx, queries)
	if err != nil {
		return err
	}
	for i, page := range pages {
		user := users[i]
		if page.Partial || present[i] && (len(page.Letters) > 0 || page.HasInline) {
			f.asideOf(user).retry(f.opts.Clock.Now())
		}
		if present[i] {
			continue
		}
		if err := f.addInlines(ctx, user, &page); err != nil {
			return err
		}
		for j := range page.Letters {
			if page.More = page.More || l.full(); l.full() {
				break
			}
			f.packLetter(ctx, l, &page.Letters[j])
		}
		if page.More {
			f.backlog.add(user)
		}
	}
	return nil
}

func (f *forwarder) packLetter(ctx context.Context, l *load, letter *store.Letter) {
	out := wire.Letter{
		Recipient: letter.Recipient, Sender: letter.Sender, Seq: letter.Seq, Expires: letter.Expires, Hops: letter.Hops + 1,
		Kind: letter.Kind, ContentType: letter.ContentType, Envelope: letter.Envelope, Size: letter.Size,
	}
	switch aside := f.aside[letter.Recipient]; {
	case aside != nil && aside.skips(letter.Seq):
		return
	case aside != nil && ordered(letter.Kind) && aside.senders[letter.Sender]:
		aside.skip(letter.Seq)
		return
	case letter.Hops >= maxHops || len(letter.Envelope) > wire.MaxEnvelope:
		aside = f.asideOf(letter.Recipient)
		aside.skip(letter.Seq)
		aside.retry(f.opts.Clock.Now())
		return
	case wire.IsFile(letter.Kind):
		var copied bool
		if out.Body, copied = f.copies.Get(letter.Body); !copied {
			f.asideOf(letter.Recipient).hold(letter)
			f.upload(ctx, letter)
			return
		}
	}
	l.Letters, l.stored, l.bytes = append(l.Letters, out), append(l.stored, letter), l.bytes+out.Weight()
}

func (f *forwarder) send(ctx context.Context, l *load) error {
	var answer wire.Verdicts
	if err := exchange(f.stream, &l.Batch, &answer); err != nil {
		return err
	}
	if len(answer.Verdicts) != len(l.Letters) {
		return wire.ErrMalformed
	}
	now := f.opts.Clock.Now()
	gone := make([]wire.Entry, 0, len(l.Letters))
	if slices.ContainsFunc(l.Letters, func(letter wire.Letter) bool { return wire.IsFile(letter.Kind) }) {
		defer f.files.Nudge()
	}
	var strangers []store.Tag
	for i, verdict := range answer.Verdicts {
		letter := l.stored[i]
		switch verdict {
		case wire.Stored:
			f.out.Add(1)
			if aside := f.aside[letter.Recipient]; aside != nil && aside.retryAt.IsZero() {
				aside.pause = 0
			}
		case wire.Refused:
			f.refused.Add(1)
		case wire.Stranger:
			strangers = append(strangers, tagOf(letter.Recipient))
			f.asideOf(letter.Recipient).retry(now)
			continue
		case wire.NoBody:
			f.copies.Remove(letter.Body)
			fallthrough
		default:
			aside := f.asideOf(letter.Recipient)
			aside.hold(letter)
			aside.retry(now)
			continue
		}
		gone = append(gone, wire.Entry{Recipient: letter.Recipient, Sent: letter.Seq, Nuke: letter.Kind == store.Nuke})
	}
	if err := f.discard(ctx, gone); err != nil || strangers == nil {
		return err
	}
	return f.opts.DB.ChangeHomes(ctx, slices.Compact(strangers), func(_ int, home *store.Home) {
		if slices.Contains(l.claims, *home) { // and not one that a login has made since
			*home = store.Home{}
		}
	})
}

// discard deletes letters that the peer has dealt with. The block of a nuke goes with it: from now
// on it is in the peer's claim, and is lifted there.
func (f *forwarder) discard(ctx context.Context, entries []wire.Entry) error {
	ctx = context.WithoutCancel(ctx)
	var removals []store.Removal
	var nuked []proto.ID
	for _, e := range entries {
		if len(removals) == 0 || removals[len(removals)-1].Recipient != e.Recipient {
			removals = append(removals, store.Removal{Recipient: e.Recipient})
		}
		last := &removals[len(removals)-1]
		if last.Seqs = append(last.Seqs, e.Sent); e.Nuke {
			nuked = append(nuked, e.Recipient)
		}
	}
	if nuked != nil {
		_ = f.readClaims(ctx, f.link) // or else it is read with the next link
	}
	if _, err := f.opts.Mail.Commit(ctx, nil, removals); err != nil {
		return err
	}
	for _, user := range nuked {
		if err := f.yieldBlock(ctx, user); err != nil {
			return err
		}
	}
	return nil
}
