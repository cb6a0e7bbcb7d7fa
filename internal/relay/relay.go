// Package relay wires the parts into a running relay, and takes them down in order.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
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
	"wiltkey-relay/internal/state"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
)

// Options are what a relay is started with.
type Options struct {
	Config config.Config
	Limits machine.Limits
	Clock  clockwork.Clock
	Log    *slog.Logger
	// Version is what the admin port shows.
	Version string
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
	state    *state.State
	resolver *limiter.Resolver
	guard    *limiter.Guard
	gate     *gate.Gate
	router   *router.Router
	files    *files.Files
	hub      *session.Hub
	server   *loop.Server
	sidecar  *sidecar.Server

	// What the optional parts add to the core, before it is made.
	routerOptions router.Options
	hubOptions    session.Options
	routes        []sidecar.Route

	cluster clusterPart
	bridge  bridgePart
	play    playPart

	letters letterCount
}

// Start opens the stores and the port.
func Start(opts Options) (*Relay, error) {
	r := &Relay{Options: opts, failed: make(chan error, 1), budget: loop.NewBudget(opts.Limits.Budget())}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.stop = sync.OnceValue(r.takeDown)
	r.announce()
	steps := []func() error{
		r.openState, r.checkLeftBehind, r.startResolver,
		r.prepareCluster, r.prepareBridge, r.preparePlay,
		r.startRules,
		r.startCluster, r.startBridge, r.startPlay,
		r.listen, r.startAdmin,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, errors.Join(err, r.Stop())
		}
	}
	r.reportLimits()
	return r, nil
}

// Failed reports a fault that the relay cannot run with. It must then be stopped.
func (r *Relay) Failed() <-chan error { return r.failed }

func (r *Relay) fail(err error) {
	select {
	case r.failed <- err:
	default:
	}
}

func (r *Relay) openState() (err error) {
	if r.state, err = state.Open(r.ctx, state.Options{Config: r.Config, Clock: r.Clock, Log: r.Log}); err == nil {
		r.onStop(r.state.Close)
	}
	return err
}

const keyRetryTime = 250 * time.Millisecond

// startResolver hashes addresses with a key of its own until the database yields the shared one.
func (r *Relay) startResolver() error {
	r.resolver = limiter.NewResolver(r.Config.TrustedProxies, []byte(rand.Text()), r.Log)
	load := func() error {
		key, err := r.state.Keys.Address(r.ctx)
		if err == nil {
			r.resolver.SetKey(key)
			_, err = r.state.Keys.Signing(r.ctx) // so that a backup of a new relay has it
		}
		return err
	}
	if r.state.DB.Healthy() {
		return load()
	}
	r.background.Go(func() {
		for r.ctx.Err() == nil && r.state.DB.Ready(r.ctx) == nil {
			if load() == nil {
				return
			}
			time.Sleep(keyRetryTime) // a database can answer and still refuse, as a full one does
		}
		if err := r.state.DB.Ready(r.ctx); r.ctx.Err() == nil {
			r.fail(err)
		}
	})
	return nil
}

// lanes is how many commits may be under way at once. SQLite has one writer.
func (r *Relay) lanes() int {
	const most = 8
	if r.Config.PostgresURL == "" {
		return 1
	}
	return min(r.Limits.Cores, most)
}

var puzzleModes = map[config.ChallengeMode]gate.PuzzleMode{
	config.ChallengeOff: gate.PuzzleOff, config.ChallengeAdaptive: gate.PuzzleAdaptive, config.ChallengeAlways: gate.PuzzleAlways,
}

func (r *Relay) startRules() (err error) {
	c, s := &r.Config, r.state
	o := r.routerOptions
	o.Mail, o.Standings, o.Lanes, o.EveryoneHasPlus = s.Mail, s.DB, r.lanes(), c.Plus == config.PlusEveryone
	o.Loops, o.Budget, o.Clock, o.Log = r.Limits.Cores, r.budget, r.Clock, r.Log
	o.LastSeq, _ = s.DB.LastSeq(r.ctx) // with the database down, the clock alone must do
	r.router = router.New(o)
	r.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), storingTime)
		defer cancel()
		return r.router.Close(ctx)
	})

	r.files, err = files.New(files.Options{
		SpoolDir: filepath.Join(c.DataDir, state.SpoolDir), Bodies: s.DB, Claims: r.fileClaims(), Offers: r.fileClaims(), Blobs: s.Blobs,
		Router: r.router, Counter: s.Counter, Budget: r.budget, TokenKey: s.Keys.Download, Clock: r.Clock, Log: r.Log,
	})
	if err != nil {
		return err
	}
	r.onStopDo(r.files.Close)

	r.guard = limiter.NewGuard(s.Counter, c.HTTPRatePerMin)
	capabilities := []string{"group_fanout", "social_stories", "stories_ws"}
	if c.TestMode {
		capabilities = append(capabilities, "test_mode")
	}
	r.gate = gate.New(gate.Options{
		Devices: s.DB, Counter: s.Counter, Guard: r.guard, Resolver: r.resolver, Clock: r.Clock, Log: r.Log,
		Difficulty: c.IssuanceDifficulty, DailyPerAddress: c.IssuanceDailyIP, Puzzle: puzzleModes[c.ChallengeMode],
		ClosedEnrolment: c.Enrolment == config.EnrolmentClosed, Capabilities: capabilities, Cores: r.Limits.Cores,
	})
	return nil
}

func (r *Relay) listen() (err error) {
	s, o := r.state, r.hubOptions
	o.Gate, o.Router, o.Files, o.Resolver, o.Counter = r.gate, r.router, r.files, r.resolver, s.Counter
	o.Loops, o.Log = r.Limits.Cores, r.Log
	r.hub = session.NewHub(o)
	r.sidecar = sidecar.New(sidecar.Options{
		Router: r.router, Mail: s.Mail, Vouchers: s.DB, Standings: s.DB, Files: r.files, Gate: r.gate, Routes: r.routes,
		Abroad: r.abroad,
		Guard:  r.guard, Resolver: r.resolver, Counter: s.Counter, TestMode: r.Config.TestMode, Clock: r.Clock, Log: r.Log,
	})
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
