package bridge

import (
	"context"
	"slices"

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
)

// load is a batch, and the same letters as they are stored.
type load struct {
	wire.Batch
	stored []*store.Letter
	bytes  int
	// claims is the homes by which the queues were chosen.
	claims map[proto.ID]store.Home
	// doubts is the letters that another peer may have.
	doubts doubts
}

func (l *load) full() bool { return l.bytes >= batchBytes || len(l.Letters) >= wire.MaxLetters }

// round sends the fronts of some queues, and acts on the answers.
func (f *forwarder) round(ctx context.Context, users []proto.ID) (sent int, err error) {
	var l load
	ours, err := f.choose(ctx, &l, users)
	if err != nil {
		return 0, err
	}
	// In this order, so that what a user has confirmed before leaving is gone from their page.
	present := f.router.Present(ctx, ours)
	if err := f.router.Flush(ctx); err != nil {
		return 0, err
	}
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
	if err := f.noteCargo(ctx, &l); err != nil {
		return 0, err
	}
	if len(l.Letters) > 0 {
		if err := f.send(ctx, &l); err != nil {
			return 0, err
		}
	}
	for _, user := range ours {
		if aside := f.aside[user]; aside != nil && aside.seqs == nil && aside.retryAt.IsZero() {
			f.dropAside(user)
		}
	}
	if !f.backlog.pending() {
		err = f.noteCargo(ctx, new(load))
	}
	return len(l.Letters), err
}

// choose returns the users whose queues may go to the peer now.
func (f *forwarder) choose(ctx context.Context, l *load, users []proto.ID) (ours []proto.ID, err error) {
	// In this order: no cargo for another peer is noted while the home is this one.
	homes, err := f.opts.DB.Homes(ctx, tagsOf(users))
	if err != nil {
		return nil, err
	}
	if l.doubts, err = f.readDoubts(ctx, f.peer); err != nil {
		return nil, err
	}
	now := f.opts.Clock.Now()
	l.claims = make(map[proto.ID]store.Home, len(users))
	for i, user := range users {
		if !homes[i].At(f.number) {
			f.dropAside(user)
			f.backlog.forget(user)
			f.waiting.add(true, user)
			continue
		}
		doubt, doubted := l.doubts[user]
		if doubted {
			f.asideOf(user).retry(now)
		}
		if !doubt.holdsUp(now) {
			ours, l.claims[user] = append(ours, user), homes[i]
		}
	}
	return ours, nil
}

func (f *forwarder) pack(ctx context.Context, l *load, users []proto.ID, present []bool) error {
	queries := make([]store.Query, len(users))
	for i, user := range users {
		if queries[i] = (store.Query{Recipient: user, MaxBytes: pageBytes}); f.aside[user] != nil {
			queries[i].Skip = f.aside[user].seqs
		}
	}
	pages, err := f.opts.Mail.Fetch(ctx, l.doubts.skipIn(queries))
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
	case aside != nil && aside.skips(letter.Seq), l.doubts[letter.Recipient].has(letter.Seq):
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
	var strangers []proto.ID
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
			strangers = append(strangers, letter.Recipient)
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
	strangers = slices.Compact(strangers)
	return f.opts.DB.ChangeHomes(ctx, tagsOf(strangers), func(i int, home *store.Home) {
		if *home == l.claims[strangers[i]] { // and not one that a login has made since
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
		if removals = appendLetter(removals, e.Recipient, e.Sent); e.Nuke {
			nuked = append(nuked, e.Recipient)
		}
	}
	if nuked != nil {
		_ = f.readClaims(ctx, f.link) // or else it is read with the next link
	}
	if err := f.deleteOrNote(ctx, removals); err != nil {
		return err
	}
	for _, user := range nuked {
		if err := f.yieldBlock(ctx, user); err != nil {
			return err
		}
	}
	return nil
}
