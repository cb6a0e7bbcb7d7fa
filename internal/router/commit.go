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
	for i := range accepted {
		refusal := err
		if refusals != nil {
			refusal = refusals[i]
		}
		l.conclude(ctx, &accepted[i], refusal, now)
	}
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
		case !o.forced && shutOut(*standing, now):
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

// conclude acts on the store's answer for one letter.
func (l *lane) conclude(ctx context.Context, o *outgoing, refusal error, now time.Time) {
	r := l.router
	if refusal != nil && o.forced {
		l.strand(*o)
		return
	}
	if refusal == nil {
		r.stored.Add(1)
		if o.post.kind == store.Nuke {
			refusal = l.block(ctx, o.recipient, now)
		}
		if r.opts.Courier != nil && !r.Online(o.recipient) {
			r.opts.Courier.Waiting(o.recipient)
		}
		if o.wake && r.opts.Waker != nil && proto.Notifiable(o.post.contentType) {
			r.opts.Waker.Wake(o.recipient, o.post.from.ID, o.post.contentType)
		}
	}
	l.finish(o, refusal)
}

func (l *lane) block(ctx context.Context, id proto.ID, now time.Time) error {
	err := l.router.opts.Standings.Block(ctx, id, now.Add(proto.NukeBlock).Unix())
	if err == nil {
		err = l.router.reloadStanding(ctx, id)
	}
	l.noteStoreError(err, now)
	return err
}

// finish ends the lane's care for a letter.
func (l *lane) finish(o *outgoing, refusal error) {
	if refusal != nil {
		o.post.refuse(l.router.countRefusal(refusal))
	}
	if !o.forced {
		o.post.from.settle()
	}
	l.bytes.Add(-o.cost())
	o.post.Release()
}
