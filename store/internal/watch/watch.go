// Package watch follows the health of a remote service, so that calls to a lost one fail at once.
package watch

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
)

// rest is the least time between two probes, however many calls fail.
const rest = 50 * time.Millisecond

// Options describes a service.
type Options struct {
	Name string
	// Probe fails if the service cannot be used. Its calls never overlap.
	Probe func(context.Context) error
	// Hopeless picks out the errors that waiting cannot mend, such as a wrong password.
	Hopeless       func(error) bool
	Every, Timeout time.Duration
	// Clock paces the probes, and defaults to the real one. Timeout is always real time.
	Clock clockwork.Clock
	Log   *slog.Logger
}

// Watch probes a service in the background. It is safe for concurrent use.
type Watch struct {
	options Options
	uptime  atomic.Pointer[uptime] // nil while the service is down
	doubts  chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

// uptime is one unbroken period of health. Its context ends with it.
type uptime struct {
	ctx context.Context
	end context.CancelFunc
}

// Start probes once before it returns, and fails only if that is Hopeless.
func Start(o Options) (*Watch, error) {
	if o.Clock == nil {
		o.Clock = clockwork.NewRealClock()
	}
	o.Log = cmp.Or(o.Log, slog.Default())
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{options: o, doubts: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{})}
	if err := w.probe(ctx); err != nil {
		if o.Hopeless(err) {
			stop()
			return nil, err
		}
		w.warn(err)
	}
	go w.run(ctx, o.Clock.NewTicker(o.Every))
	return w, nil
}

// Stop ends the probes and all calls.
func (w *Watch) Stop() {
	w.stop()
	<-w.stopped
	w.uptime.Store(nil)
}

// Healthy tells whether the last probe succeeded.
func (w *Watch) Healthy() bool { return w.uptime.Load() != nil }

// Doubt asks for a probe soon, because a call has failed.
func (w *Watch) Doubt() {
	select {
	case w.doubts <- struct{}{}:
	default:
	}
}

// Begin returns a context for one call, which is cancelled if the service is lost. ok is false if
// it is lost already; otherwise the caller must call done.
func (w *Watch) Begin(ctx context.Context) (_ context.Context, done func(), ok bool) {
	up := w.uptime.Load()
	if up == nil {
		return nil, nil, false
	}
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(up.ctx, cancel)
	return ctx, func() { detach(); cancel() }, true
}

func (w *Watch) run(ctx context.Context, ticker clockwork.Ticker) {
	defer close(w.stopped)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
		case <-w.doubts:
			time.Sleep(rest)
		}
		was := w.Healthy()
		switch err := w.probe(ctx); {
		case was && err != nil && ctx.Err() == nil:
			w.warn(err)
		case !was && err == nil:
			w.options.Log.Info(w.options.Name + " is available again")
		}
	}
}

func (w *Watch) warn(err error) {
	w.options.Log.Warn(w.options.Name+" is unavailable; trying again in the background", "error", err)
}

func (w *Watch) probe(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, w.options.Timeout)
	defer cancel()
	err := w.options.Probe(limited)
	if err != nil {
		if up := w.uptime.Swap(nil); up != nil {
			up.end()
		}
	} else if !w.Healthy() {
		up := new(uptime)
		up.ctx, up.end = context.WithCancel(ctx)
		w.uptime.Store(up)
	}
	return err
}
