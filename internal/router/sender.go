package router

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Why the router refuses a message, beside the store's reasons. The texts are shown to the sender.
var (
	ErrBlocked      = errors.New("the recipient is blocked")
	ErrBusy         = errors.New("the relay cannot store mail this fast")
	ErrNoRecipients = errors.New("a broadcast needs a recipient other than its sender")
	ErrCrowd        = errors.New("a broadcast may have at most 256 recipients")
)

// Sender is one source of posts, such as a socket or a request, and learns what became of them.
// A post has taken effect once it is stored durably, written to a live socket, or refused. One
// goroutine at a time sends its posts; its methods are safe for concurrent use.
type Sender struct {
	// ID is who the recipients are told has written, and Payer whose quota that uses.
	ID, Payer proto.ID
	// Outbox is poked when a post is refused, and when what Await waits for has happened.
	Outbox Outbox

	last *user // the latest recipient; belongs to the goroutine that sends
	home Home  // in place of Outbox, for one message from another node

	pending atomic.Int32 // posts that have not taken effect, counted for each recipient
	waiting atomic.Bool
	refused atomic.Bool

	mu       sync.Mutex
	refusals []error
}

// Settled tells whether every post so far has taken effect. Any refusals can then be taken.
func (s *Sender) Settled() bool { return s.pending.Load() == 0 }

// Refusals returns and forgets the reasons for which posts were refused after Send had returned.
func (s *Sender) Refusals() []error {
	if !s.refused.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused.Store(false)
	refusals := s.refusals
	s.refusals = nil
	return refusals
}

func (s *Sender) settle(posts int32) {
	if s.pending.Add(-posts) == 0 && s.waiting.Load() && s.waiting.Swap(false) {
		s.Outbox.Poke()
	}
}

// writtenRun is posts of one sender that have gone to a live socket in a row, and are reported as one.
type writtenRun struct {
	from  *Sender
	posts int32
}

func (r *writtenRun) add(from *Sender) {
	if from != r.from {
		r.report()
		*r = writtenRun{from: from}
	}
	r.posts++
}

func (r *writtenRun) report() {
	switch {
	case r.posts == 0:
	case r.from.home != nil:
		r.from.home.Taken()
	default:
		r.from.settle(r.posts)
	}
}

// conclude notes that a post has been confirmed, stored or refused for one recipient. written tells
// that it had gone to a socket before.
func (p *Post) conclude(refusal error, written bool) {
	switch home := p.from.home; {
	case home != nil:
		home.Done(refusal)
	case !written:
		if refusal != nil {
			p.refuse(refusal)
		}
		p.from.settle(1)
	}
}

// refuse tells a post's sender why one recipient will not get it.
func (p *Post) refuse(reason error) {
	if !p.worthTelling(reason) {
		return
	}
	s := p.from
	s.mu.Lock()
	s.refusals = append(s.refusals, reason)
	s.refused.Store(true)
	s.mu.Unlock()
	s.Outbox.Poke()
}

// worthTelling has a broadcast skip a blocked or full recipient in silence.
func (p *Post) worthTelling(reason error) bool {
	if !p.broadcast {
		return true
	}
	skipped := errors.Is(reason, ErrBlocked) || errors.Is(reason, store.ErrShareFull) || errors.Is(reason, store.ErrQueueFull)
	return !skipped && !p.toldSender.Swap(true)
}

// Await tells whether the sender is settled. If not, it hurries the store along, and the sender's
// outbox is poked once it is.
func (r *Router) Await(s *Sender) bool {
	if s.Settled() {
		return true
	}
	s.waiting.Store(true)
	for _, l := range r.lanes {
		l.hurry()
	}
	return s.Settled()
}

// Transact is for entrances that may block. It calls send with a new Sender, waits until all that
// it sent has taken effect, and returns send's error or else the first refusal.
func (r *Router) Transact(ctx context.Context, id, payer proto.ID, send func(*Sender) error) error {
	news := NewBell()
	s := &Sender{ID: id, Payer: payer, Outbox: news}
	err := send(s)
	for !r.Await(s) {
		select {
		case <-news:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if refusals := s.Refusals(); err == nil && len(refusals) > 0 {
		return refusals[0]
	}
	return err
}
