// Package relay wires the parts into a running relay, and takes them down in order.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/internal/session"
	"wiltkey-relay/internal/sidecar"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
)

const (
	// partingTime is how long sockets get to confirm their mail and close at shutdown.
	partingTime = time.Second
	// storingTime is how long a store that is down gets to come back and take unconfirmed mail.
	storingTime = 20 * time.Second
)

// Options are what a relay is started with.
type Options struct {
	Config config.Config
	Limits machine.Limits
	Clock  clockwork.Clock
	Log    *slog.Logger
}

// Relay is a running relay. Its exported methods are safe for concurrent use.
type Relay struct {
	Options
	// ctx ends when the relay begins to stop, and background is the goroutines that watch it.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	failed     chan error
	// closers run last to first, once the sockets are gone.
	closers []func() error
	stop    func() error

	budget   *loop.Budget
	stores   *stores
	keys     *keyring
	resolver *limiter.Resolver
	guard    *limiter.Guard
	gate     *gate.Gate
	router   *router.Router
	files    *files.Files
	hub      *session.Hub
	server   *loop.Server
	sidecar  *sidecar.Server
}

// Start opens the stores and the port.
func Start(opts Options) (*Relay, error) {
	r := &Relay{Options: opts, failed: make(chan error, 1), budget: loop.NewBudget(opts.Limits.Budget())}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.stop = sync.OnceValue(r.takeDown)
	r.announce()
	for _, step := range []func() error{r.openStores, r.loadKeys, r.startRules, r.listen} {
		if err := step(); err != nil {
			return nil, errors.Join(err, r.Stop())
		}
	}
	r.reportLimits()
	return r, nil
}

// Addr is where the relay listens.
func (r *Relay) Addr() net.Addr { return r.server.Addr() }

// Failed reports a fault that the relay cannot run with. It must then be stopped.
func (r *Relay) Failed() <-chan error { return r.failed }

func (r *Relay) fail(err error) {
	select {
	case r.failed <- err:
	default:
	}
}

func (r *Relay) onStop(closer func() error) { r.closers = append(r.closers, closer) }

func (r *Relay) onStopDo(closer func()) {
	r.onStop(func() error { closer(); return nil })
}

func (r *Relay) startRules() error {
	c, s := &r.Config, r.stores
	r.guard = limiter.NewGuard(s.counter, c.HTTPRatePerMin)
	capabilities := []string{"group_fanout"}
	if c.TestMode {
		capabilities = append(capabilities, "test_mode")
	}
	r.gate = gate.New(gate.Options{
		Devices: s.db, Counter: s.counter, Guard: r.guard, Resolver: r.resolver, Clock: r.Clock, Log: r.Log,
		Difficulty: c.IssuanceDifficulty, DailyPerAddress: c.IssuanceDailyIP, Puzzle: c.ChallengeMode,
		ClosedEnrolment: c.Enrolment == config.EnrolmentClosed, Capabilities: capabilities,
	})

	lastSeq, _ := s.db.LastSeq(r.ctx) // with the database down, the clock alone must do
	r.router = router.New(router.Options{
		Mail: s.mail, Standings: s.db, Lanes: s.lanes(r.Limits.Cores), LastSeq: lastSeq,
		EveryoneHasPlus: c.Plus == config.PlusEveryone, Budget: r.budget, Clock: r.Clock, Log: r.Log,
	})
	r.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), storingTime)
		defer cancel()
		return r.router.Close(ctx)
	})

	var err error
	r.files, err = files.New(files.Options{
		SpoolDir: filepath.Join(c.DataDir, "spool"), Bodies: s.db, Claims: s.db, Offers: s.db, Blobs: s.blobs,
		Router: r.router, Counter: s.counter, Budget: r.budget, TokenKey: r.keys.downloadKey, Clock: r.Clock, Log: r.Log,
	})
	if err != nil {
		return err
	}
	r.onStopDo(r.files.Close)
	return nil
}

func (r *Relay) listen() error {
	c, s := &r.Config, r.stores
	r.hub = session.NewHub(session.Options{
		Gate: r.gate, Router: r.router, Files: r.files, Resolver: r.resolver, Counter: s.counter,
		Loops: r.Limits.Cores, Log: r.Log,
	})
	r.sidecar = sidecar.New(sidecar.Options{
		Router: r.router, Mail: s.mail, Vouchers: s.db, Standings: s.db, Files: r.files, Gate: r.gate,
		Guard: r.guard, Resolver: r.resolver, Counter: s.counter, TestMode: c.TestMode, Clock: r.Clock, Log: r.Log,
	})
	var err error
	r.server, err = loop.Listen(r.listenAddress(), loop.Options{
		Loops: r.Limits.Cores, MaxSockets: r.maxSockets(), Refusal: session.Busy, Open: r.hub.Open,
		Budget: r.budget, Clock: r.Clock, Log: r.Log,
	})
	if err != nil {
		return fmt.Errorf("PORT and WK_BIND: %w", err)
	}
	r.background.Go(func() {
		if err := r.sidecar.Serve(r.server.Handed()); err != nil && r.ctx.Err() == nil {
			r.fail(err)
		}
	})
	r.background.Go(func() {
		select {
		case err := <-r.server.Failed():
			r.fail(err)
		case <-r.ctx.Done():
		}
	})
	return nil
}

func (r *Relay) listenAddress() string {
	return net.JoinHostPort(string(r.Config.Bind), strconv.Itoa(r.Config.Port))
}

func (r *Relay) maxSockets() int {
	if r.Config.MaxSockets == 0 {
		return r.Limits.Sockets()
	}
	return min(r.Config.MaxSockets, r.Limits.SocketsByDescriptors())
}

// Stop closes the sockets with 1001, stores all unconfirmed mail, and closes the stores. It fails if
// mail was lost.
func (r *Relay) Stop() error { return r.stop() }

func (r *Relay) takeDown() error {
	r.cancel()
	if r.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), partingTime)
		defer cancel()
		r.background.Go(func() { r.sidecar.Shutdown(ctx) })
		r.server.Shutdown(ctx)
		r.hub.Close(ctx)
	}
	r.background.Wait()
	var errs []error
	for _, closer := range slices.Backward(r.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
