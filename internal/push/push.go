// Package push wakes phones through FCM. The message path only puts a request into a bounded
// queue; workers look up the token, keep the pace and call Google.
package push

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/google"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// pace is the least time between two ordinary pushes to one user.
	pace      = 10 * time.Second
	tokenLife = 60 * 24 * time.Hour
	// sendTime bounds one push with its retries.
	sendTime = 3 * time.Minute

	queueLength = 8192
	workers     = 64
	// remembered is how many users' pace is known without asking the counter.
	remembered = 2 * queueLength

	emergency = "emergency_chat"
)

// emergencyRate bounds the pushes that skip the pace, which any stranger can ask for.
var emergencyRate = limiter.Allowance{Burst: 10, Every: pace}

// Options configure a Pusher.
type Options struct {
	Google  *google.Client
	Tokens  store.PushTokens
	Counter limiter.Counter
	// TellSender lets Google see who wrote, and the content type.
	TellSender bool
	Clock      clockwork.Clock
	Log        *slog.Logger
}

// Pusher is a router.Waker. It is safe for concurrent use.
type Pusher struct {
	opts      Options
	queue     chan request
	finishing chan struct{}

	mu sync.Mutex
	// quiet is until when further requests like one in the queue, or just served, are pointless.
	quiet *simplelru.LRU[target, time.Time]

	sent, failed, unregistered, dropped atomic.Uint64
	warning                             limiter.Seldom
}

type target struct {
	user   proto.ID
	urgent bool
}

type request struct {
	target
	sender      proto.ID
	contentType string
}

// New returns a pusher, which queues requests until it is Run.
func New(opts Options) *Pusher {
	quiet, _ := simplelru.NewLRU[target, time.Time](remembered, nil) // the size is positive
	return &Pusher{opts: opts, queue: make(chan request, queueLength), finishing: make(chan struct{}), quiet: quiet}
}

// Register keeps a user's token.
func (p *Pusher) Register(ctx context.Context, user proto.ID, token string) error {
	err := p.opts.Tokens.PutPushToken(ctx, user, token, p.opts.Clock.Now().Add(tokenLife).Unix())
	p.keepQuiet(target{user: user}, 0) // a request that found no token must not hold the next back
	return err
}

// Wake asks for a push. It does not block: with a full queue the request is dropped.
func (p *Pusher) Wake(recipient, sender proto.ID, contentType []byte) {
	t, now := target{recipient, string(contentType) == emergency}, p.opts.Clock.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if until, _ := p.quiet.Peek(t); now.Before(until) {
		return
	}
	select {
	case p.queue <- request{t, sender, string(contentType)}:
		p.quiet.Add(t, now.Add(pace))
	default:
		p.dropped.Add(1)
	}
}

func (p *Pusher) keepQuiet(t target, d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.quiet.Add(t, p.opts.Clock.Now().Add(d))
}

// Finish has Run return once the queue is empty. Call it once.
func (p *Pusher) Finish() { close(p.finishing) }

// Run sends pushes until Finish. If ctx ends first, the rest are dropped; their mail is stored.
func (p *Pusher) Run(ctx context.Context) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				select {
				case r := <-p.queue:
					p.serve(ctx, r)
				case <-p.finishing:
					if len(p.queue) == 0 {
						return
					}
				case <-ctx.Done():
					return
				}
			}
		})
	}
	running.Wait()
}

func (p *Pusher) serve(ctx context.Context, r request) {
	if r.urgent {
		p.keepQuiet(r.target, 0)
	}
	token, err := p.opts.Tokens.PushToken(ctx, r.user)
	if errors.Is(err, store.ErrNotFound) || err == nil && !p.takeTurn(ctx, r.target) {
		return
	}
	if err == nil {
		sending, cancel := context.WithTimeout(ctx, sendTime)
		defer cancel()
		err = p.opts.Google.Push(sending, token, p.data(r))
	}
	switch {
	case err == nil:
		p.sent.Add(1)
	case errors.Is(err, google.ErrUnregistered):
		_ = p.opts.Tokens.DeletePushToken(ctx, r.user, token) // or else the next push does
		p.unregistered.Add(1)
	case ctx.Err() == nil:
		p.failed.Add(1)
		if p.warning.Due(p.opts.Clock.Now()) {
			p.opts.Log.Warn("a push failed", "error", err)
		}
	}
}

// takeTurn keeps the pace among all nodes.
func (p *Pusher) takeTurn(ctx context.Context, t target) bool {
	if t.urgent {
		return emergencyRate.Take(ctx, p.opts.Counter, "emergency:"+t.user.String(), p.opts.Clock.Now())
	}
	count, left := p.opts.Counter.Add(ctx, "push:"+t.user.String(), 1, pace)
	p.keepQuiet(t, left)
	return count == 1
}

func (p *Pusher) data(r request) map[string]string {
	data := map[string]string{}
	if r.urgent || p.opts.TellSender && r.contentType != "" {
		data["content_type"] = r.contentType
	}
	if p.opts.TellSender && r.sender != proto.Anonymous { // which names no chat
		data["sender_id"] = r.sender.String()
	}
	return data
}

// Stats is a reading for metrics. All but Queued are totals since the start.
type Stats struct {
	Queued int
	// Unregistered counts the tokens that Google called dead, Dropped the requests that met a full queue.
	Sent, Failed, Unregistered, Dropped uint64
}

// Stats does not block. A nil Pusher has done nothing.
func (p *Pusher) Stats() Stats {
	if p == nil {
		return Stats{}
	}
	return Stats{len(p.queue), p.sent.Load(), p.failed.Load(), p.unregistered.Load(), p.dropped.Load()}
}
