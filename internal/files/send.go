package files

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// How many bytes of files one payer may have waiting.
const (
	maxWaiting     = 500 << 20
	maxWaitingPlus = 2 << 30
)

// reservationTime is how long a body may take to be stored and claimed.
const reservationTime = 15 * time.Minute

var sendRate = limiter.Allowance{Burst: 20, Every: 15 * time.Second}

// Send stores the body of m, which is a file, and gives each of members a claim on it. It returns
// once the claims are durable. Unless m is a broadcast, there is one member.
func (u *Upload) Send(ctx context.Context, m *proto.Message, sender proto.ID, members []proto.ID) error {
	err := u.send(ctx, m, sender, members)
	if err != nil {
		u.files.refused.Add(1)
	}
	return err
}

func (u *Upload) send(ctx context.Context, m *proto.Message, sender proto.ID, members []proto.ID) error {
	opts, payer := &u.files.opts, u.share.payer
	if u.refusal != nil {
		return u.refusal
	}
	if !sendRate.Take(ctx, opts.Counter, "files:"+payer.String(), opts.Clock.Now()) {
		return ErrTooFast
	}
	kind, text := store.Inline, proto.Text(nil)
	if meta, ok := u.meta.Result(); ok {
		kind, text = store.Offer, proto.AppendText(nil, meta)
	}
	return u.Keep(ctx, Allowance(u.plus), func(body store.BodyID) error {
		err := opts.Router.Transact(ctx, sender, payer, func(from *router.Sender) error {
			post := router.NewFile(from, m.ContentType, kind, body, u.size, text, opts.Clock.Now())
			if m.Type != proto.BroadcastGroupMessage {
				return opts.Router.Send(post, members[0])
			}
			opts.Router.Broadcast(post, members)
			return nil
		})
		if errors.Is(err, store.ErrNotFound) { // the store was away for longer than the reservation lasts
			return store.ErrUnavailable
		}
		return err
	})
}

// Allowance is how many bytes of files a payer may have waiting.
func Allowance(plus bool) int64 {
	if plus {
		return maxWaitingPlus
	}
	return maxWaiting
}

// Keep stores the body, of any size, if the payer then has at most allowance bytes of files
// waiting. It calls claim while the body is reserved, and a body that is not claimed by the time
// that returns is deleted. An upload can be kept once.
func (u *Upload) Keep(ctx context.Context, allowance int64, claim func(store.BodyID) error) error {
	f, body := u.files, uuid.New()
	if u.refusal == nil {
		u.refuseOnDiskError(errors.Join(u.spool.spill(), u.spool.rest()))
	}
	if u.refusal != nil {
		return u.refusal
	}
	err := f.opts.Bodies.Reserve(ctx, store.Reservation{
		Body: body, Payer: u.share.payer, Size: u.size, Allowance: allowance,
		Until: f.opts.Clock.Now().Add(reservationTime).Unix(),
	})
	if err != nil {
		return err
	}
	defer func() {
		_ = f.opts.Bodies.Release(context.WithoutCancel(ctx), body) // or else the reservation lapses
		f.Nudge()
	}()

	// A write that outlived its reservation would leave a stray body.
	writing, cancel := context.WithTimeout(ctx, reservationTime-time.Minute)
	defer cancel()
	if err := f.opts.Blobs.Put(writing, body, u.spool.path); err != nil {
		return f.explain("storing a file", err)
	}
	if err := claim(body); err != nil {
		return err
	}
	f.stored.Add(1)
	f.storedBytes.Add(uint64(u.size))
	return nil
}
