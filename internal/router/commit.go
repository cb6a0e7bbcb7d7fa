package router

import (
	"context"
	"slices"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// scratch is memory that a lane reuses while it is busy.
type scratch struct {
	ids     []proto.ID
	letters []store.Letter
}

// commit writes the pending letters and removals, and tells the senders.
func (l *lane) commit(ctx context.Context, now time.Time) {
	r, p := l.router, &l.pending
	accepted := l.screen(ctx, now.Unix())
	refusals, err := r.opts.Mail.Commit(ctx, l.letters, p.removals)
	r.commits.Add(1)
	l.noteStoreError(err, now)
	if refusals == nil {
		refusals = slices.Repeat([]error{err}, len(accepted))
	}
	l.conclude(ctx, accepted, refusals, now)
	for _, removal := range p.removals {
		l.forgetStranded(removal)
		if err != nil {
			l.keepUnremoved(removal)
		}
	}

	clear(l.letters)
	clear(p.letters)
	clear(l.touched)
	p.letters, p.removals = p.letters[:0], nil
	l.mu.Lock()
	l.noteCongestionLocked()
	l.mu.Unlock()
}

// screen refuses the pending letters whose recipients are shut out. It returns the others, and
// leaves them in l.letters as the store wants them.
func (l *lane) screen(ctx context.Context, now int64) []outgoing {
	r, pending := l.router, l.pending.letters
	l.letters = l.letters[:0]
	if len(pending) == 0 {
		return nil
	}
	l.ids = slices.Grow(l.ids[:0], len(l.touched))[:len(l.touched)]
	for id, i := range l.touched {
		l.ids[i] = id
	}
	standings, err := r.opts.Standings.Standings(ctx, l.ids)
	unknown := err != nil
	if unknown {
		// Another tier may still take the mail. In doubt it is kept, and for the longer time.
		standings = make([]store.Standing, len(l.ids))
	}

	accepted := pending[:0]
	for _, o := range pending {
		standing := &standings[l.touched[o.recipient]]
		hold := proto.Hold
		switch {
		case o.post.kind == store.Nuke && standing.Access != store.Barred:
			hold = proto.NukeHold
			standing.BlockedUntil = now + 1 // for the letters behind it in this batch
		case !o.forced && !o.post.carried() && shutOut(*standing, now):
			l.finish(&o, ErrBlocked)
			continue
		case unknown || r.HasPlus(*standing, now):
			hold = proto.PlusHold
		}
		if o.expires == 0 {
			o.expires = now + int64(hold/time.Second)
		}
		letter := o.post.letter(o.recipient, o.seq)
		letter.Expires, letter.Forced = o.expires, o.forced
		l.letters = append(l.letters, letter)
		accepted = append(accepted, o)
	}
	return accepted
}

// conclude acts on the store's answers. The senders hear last, so that whatever they send on
// getting their receipt comes behind.
func (l *lane) conclude(ctx context.Context, letters []outgoing, refusals []error, now time.Time) {
	r := l.router
	blockErr := l.block(ctx, letters, refusals, now)
	stored := letters[:0]
	for i, o := range letters {
		refusal := refusals[i]
		if refusal == nil && o.post.kind == store.Nuke {
			refusal = blockErr
		}
		switch {
		case refusal == nil:
			stored = append(stored, o)
		case o.forced:
			l.strand(o)
		default:
			l.finish(&o, refusal)
		}
	}
	r.stored.Add(int64(len(stored)))

	var elsewhere map[proto.ID]bool
	if r.opts.Remote != nil {
		elsewhere = l.spreadNews(ctx, stored)
	}
	for i := range stored {
		if o := &stored[i]; !elsewhere[o.recipient] {
			if r.opts.Courier != nil && !r.Online(o.recipient) {
				r.opts.Courier.Waiting(o.recipient)
			}
			if o.wake {
				r.wake(o.recipient, o.post.from.ID, o.post.contentType)
			}
		}
		l.finish(&stored[i], nil)
	}
}

// block shuts out the recipients of the nukes that were stored.
func (l *lane) block(ctx context.Context, letters []outgoing, refusals []error, now time.Time) error {
	var ids []proto.ID
	for i := range letters {
		if refusals[i] == nil && letters[i].post.kind == store.Nuke {
			ids = append(ids, letters[i].recipient)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	err := l.router.opts.Standings.Block(ctx, now.Add(proto.NukeBlock).Unix(), ids...)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = l.router.reloadStanding(ctx, ids[i])
	}
	l.noteStoreError(err, now)
	return err
}

// finish ends the lane's care for a letter.
func (l *lane) finish(o *outgoing, refusal error) {
	if refusal != nil {
		refusal = l.router.countRefusal(refusal)
	}
	o.post.conclude(refusal, o.forced)
	l.bytes.Add(-o.cost())
	o.post.Release()
}
