//go:build linux

// Package load plays thousands of users from one epoll loop, and checks every delivery.
//
// Each turn of the loop sends what the pace calls for, serves the sockets that are ready, and does
// one costly chore, such as a dial or a signature, so that logins do not distort the latency of
// messages beside them.
package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"wiltkey-relay/bench/poll"
	"wiltkey-relay/bench/wire"
)

const (
	// maxCatchUp bounds the paced steps between two looks at the sockets.
	maxCatchUp = 8
	// maxLag is how far the pace may fall behind. Steps beyond it are dropped and show as a missed
	// rate, since sending them in a clump would hand the server free batching.
	maxLag = 20 * time.Millisecond
	// chunk is the most that one socket reads or writes of a large transfer in one turn.
	chunk = 128 << 10
)

// Engine is the load on one server. One goroutine uses it and its users, and nothing happens
// between calls. The first failure sticks: from then on nothing runs, and Err returns it.
type Engine struct {
	Ledger
	// Latencies has the time from write to read of each delivery. The caller may empty it.
	Latencies Durations
	// Logins has the time from first dial to welcome of each login. The caller may empty it.
	Logins Durations
	// Retries counts the dials that the server turned away.
	Retries int
	// Patience is how long a wait goes on without any progress.
	Patience time.Duration

	ctx     context.Context
	err     error
	dialect Dialect
	poller  *poll.Poller
	sockets []*socket // by descriptor
	users   uint32
	network uint32 // where this engine's made-up client addresses start

	envelope []byte
	pattern  wire.Pattern
	tail     []byte // what all frames share, masked: the envelope and what follows it

	start  time.Time
	now    time.Duration
	pace   pace
	chores []func()
	timers []timer // in order

	in, out, batch []byte
}

type pace struct {
	step     func()
	interval time.Duration
	due      time.Duration
}

type timer struct {
	due   time.Duration
	chore func()
}

// New returns an engine whose users speak dialect and send envelope, which is from wire.Envelope.
func New(ctx context.Context, dialect Dialect, envelope []byte) (*Engine, error) {
	poller, err := poll.New(64)
	if err != nil {
		return nil, err
	}
	spelled, suffix := dialect.spell(envelope)
	return &Engine{
		Patience: 20 * time.Second,
		ctx:      ctx, dialect: dialect, poller: poller, network: rand.Uint32(),
		envelope: envelope, pattern: wire.PatternOf(spelled), tail: maskedTail(spelled, suffix),
		start: time.Now(), in: make([]byte, chunk),
	}, nil
}

// Close resets all sockets.
func (e *Engine) Close() {
	for _, s := range e.sockets {
		if s != nil {
			s.reset()
		}
	}
	e.poller.Close()
}

// Err returns the first failure.
func (e *Engine) Err() error { return e.err }

// Fail stops the engine, unless err is nil.
func (e *Engine) Fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// Pace has step called evenly, perSecond times a second, until Halt.
func (e *Engine) Pace(perSecond float64, step func()) {
	e.pace = pace{step, time.Duration(float64(time.Second) / perSecond), e.clock()}
}

// Halt ends the pace.
func (e *Engine) Halt() { e.pace = pace{} }

// Run turns the loop for d.
func (e *Engine) Run(d time.Duration) {
	for end := e.clock() + d; e.err == nil && e.now < end; {
		e.turn()
	}
}

// Await turns the loop until left returns 0, and fails if that number stops changing.
func (e *Engine) Await(what string, left func() int) { e.await(e.Patience, what, left) }

func (e *Engine) await(patience time.Duration, what string, left func() int) {
	last, changed := left(), e.clock()
	for e.err == nil && last > 0 {
		e.turn()
		if n := left(); n != last {
			last, changed = n, e.now
		} else if e.now-changed > patience {
			e.Fail(fmt.Errorf("%d %s after %s without progress", n, what, patience))
		}
	}
}

// Drain ends the pace and waits for all that was sent.
func (e *Engine) Drain() {
	e.Halt()
	e.Await("deliveries lost", e.Missing)
}

func (e *Engine) clock() time.Duration {
	e.now = time.Since(e.start)
	return e.now
}

func (e *Engine) turn() {
	e.Fail(e.ctx.Err())
	now := e.clock()
	timeout := time.Millisecond
	if p := &e.pace; p.step != nil {
		timeout = 0 // no sleep is as exact as spinning
		p.due = max(p.due, now-maxLag)
		for n := 0; n < maxCatchUp && p.due <= now; n++ {
			p.due += p.interval
			p.step()
		}
	}
	for len(e.timers) > 0 && e.timers[0].due <= now {
		e.later(e.timers[0].chore)
		e.timers = e.timers[1:]
	}
	if len(e.chores) > 0 {
		timeout = 0
		chore := e.chores[0]
		e.chores = e.chores[1:]
		chore()
	}
	for _, event := range e.poller.Wait(timeout) {
		if s := e.sockets[event.Fd]; s != nil {
			s.serve(event.Events)
		}
	}
}

func (e *Engine) later(chore func()) { e.chores = append(e.chores, chore) }

// Durations is a sample of times.
type Durations []time.Duration

// Quantile returns the time that the share q of a non-empty sample does not exceed. It sorts d.
func (d Durations) Quantile(q float64) time.Duration {
	slices.Sort(d)
	return d[min(int(q*float64(len(d))), len(d)-1)]
}
