package router

import (
	"context"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// checkSilenceLocked notes whether the socket has left mail unconfirmed for too long. It returns when
// to look again, or 0.
func (s *Socket) checkSilenceLocked(now time.Duration, uploading bool) time.Duration {
	w := s.window
	if s.silent || w.written == 0 {
		return 0
	}
	if due := w.items[0].writtenAt + overdueAfter; now < due {
		return due
	}
	if uploading {
		return now + overdueAfter
	}
	if s.silent = true; s.servesLocked() {
		s.user.summonLocked()
	}
	return 0
}

// summonLocked calls a user to the mail that was meant for a socket which is gone or silent.
func (u *user) summonLocked() {
	if r := u.shard.router; r.opts.Waker != nil || r.opts.Courier != nil {
		u.shard.lane.summon(u.id)
	}
}

func (l *lane) callUsers(ctx context.Context, ids []proto.ID, now time.Time) {
	r := l.router
	for _, id := range ids {
		here := r.Online(id)
		if !here && r.Present(ctx, []proto.ID{id})[0] {
			continue
		}
		if here && r.opts.Courier != nil {
			r.opts.Courier.Silent(id)
		}
		pages, err := r.opts.Mail.Fetch(ctx, []store.Query{{Recipient: id, MaxBytes: maxWindow}})
		if l.noteStoreError(err, now); err != nil {
			continue
		}
		for i := range pages[0].Letters {
			letter := &pages[0].Letters[i]
			r.wake(id, letter.Sender, letter.ContentType)
		}
		if r.opts.Courier != nil && !here && (len(pages[0].Letters) > 0 || pages[0].HasInline) {
			r.opts.Courier.Waiting(id)
		}
	}
}

func (r *Router) wake(recipient, sender proto.ID, contentType []byte) {
	if r.opts.Waker != nil && proto.Notifiable(contentType) {
		r.opts.Waker.Wake(recipient, sender, contentType)
	}
}
