// Package redis keeps queued mail and counters in Redis 7 or later: a single server, a master
// behind sentinels, or a cluster. All its keys start with "wk:". Mail is as durable as that Redis,
// and delivered mail stays in its append-only file until Redis rewrites that.
package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/redis/rueidis"

	"wiltkey-relay/store"
	"wiltkey-relay/store/internal/watch"
)

// A server that hangs is noticed within the sum of these.
const (
	probeEvery   = 500 * time.Millisecond
	probeTimeout = 1500 * time.Millisecond
)

// Options says where Redis is. Only Addr is required.
type Options struct {
	// Addr is host:port, a comma-separated list, or a redis:// or rediss:// URL. With
	// ?master_set=NAME the hosts are sentinels, which get the URL's credentials unless
	// sentinel_password (and sentinel_username) are given. A cluster is recognised by itself.
	Addr string
	DB   int
	// RootCAs replaces the system's certificate authorities.
	RootCAs *x509.CertPool
	Clock   clockwork.Clock
	Log     *slog.Logger
	// MaxStorage returns how many bytes of mail Redis may hold. It must not block.
	MaxStorage func() int64
}

// Store is a connection to Redis that mends itself, and the store.Mail in it. It is safe for
// concurrent use. While Redis is unreachable, calls fail at once with store.ErrUnavailable.
type Store struct {
	option     rueidis.ClientOption
	clock      clockwork.Clock
	log        *slog.Logger
	maxStorage func() int64
	watch      *watch.Watch
	failures   atomic.Int64

	// client is replaced after each outage, so that no stale socket or topology survives one.
	client  atomic.Pointer[rueidis.Client]
	closing sync.WaitGroup
}

// Open succeeds while Redis is down, and connects when it can. It fails for what waiting cannot
// mend, such as a malformed address or a wrong password.
func Open(o Options) (*Store, error) {
	option, err := parseAddress(o.Addr, o.DB)
	if err != nil {
		return nil, err
	}
	if option.TLSConfig != nil {
		option.TLSConfig.RootCAs = o.RootCAs
	}
	// The library's defaults cost 1.4 MB a connection.
	option.PipelineMultiplex, option.DisableCache, option.RingScaleEachConn = -1, true, 8
	option.ReadBufferEachConn, option.WriteBufferEachConn = 32<<10, 32<<10
	option.MaxFlushDelay = 100 * time.Microsecond
	// Only pipelined calls can be cancelled, and a retry could count twice.
	option.AlwaysPipelining, option.DisableRetry = true, true
	option.Dialer.Timeout = cmp.Or(option.Dialer.Timeout, probeTimeout)
	option.Sentinel.Dialer, option.Sentinel.TLSConfig = option.Dialer, option.TLSConfig

	s := &Store{option: option, clock: o.Clock, log: cmp.Or(o.Log, slog.Default()), maxStorage: o.MaxStorage}
	if s.clock == nil {
		s.clock = clockwork.NewRealClock()
	}
	if s.maxStorage == nil {
		s.maxStorage = func() int64 { return math.MaxInt64 }
	}
	s.watch, err = watch.Start(watch.Options{
		Name: "Redis", Probe: s.probe, Hopeless: misconfigured,
		Every: probeEvery, Timeout: probeTimeout, Clock: s.clock, Log: s.log,
	})
	if err != nil {
		s.closing.Wait()
		return nil, fmt.Errorf("the Redis at REDIS_ADDR cannot be used: %w", err)
	}
	return s, nil
}

var refusal = regexp.MustCompile(`(?i)NOAUTH|WRONGPASS|NOPERM|AUTH .*password|SELECT is not allowed|DB index|cluster support disabled|No such master`)

func misconfigured(err error) bool {
	var certificate *tls.CertificateVerificationError
	return errors.Is(err, errUnsuitable) || errors.As(err, &certificate) || refusal.MatchString(err.Error())
}

// Close ends all calls and connections.
func (s *Store) Close() {
	s.watch.Stop()
	s.disconnect()
	s.closing.Wait()
}

// Healthy tells, without blocking, whether every master answered the last probe.
func (s *Store) Healthy() bool { return s.watch.Healthy() }

// Failures counts the calls that were sent to Redis and failed.
func (s *Store) Failures() int64 { return s.failures.Load() }

// Client returns the client in use, unless Redis is unreachable. An outage closes that client and
// its subscriptions: ask again after an error. It repeats no command.
func (s *Store) Client() (rueidis.Client, bool) {
	if client := s.client.Load(); client != nil && s.Healthy() {
		return *client, true
	}
	return nil, false
}

// Check asks every master now.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.MemoryUsed(ctx)
	return err
}

// MemoryUsed returns the share of its maxmemory that the fullest master uses; 0 if none has a limit.
func (s *Store) MemoryUsed(ctx context.Context) (share float64, err error) {
	err = s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		masters, err := survey(ctx, client)
		for _, master := range masters {
			share = max(share, master.memoryUsed())
		}
		return err
	})
	return share, err
}

// call runs requests that are cancelled if Redis is lost. Its errors are store.ErrUnavailable.
func (s *Store) call(ctx context.Context, requests func(context.Context, rueidis.Client) error) error {
	client, ok := s.Client()
	if !ok {
		return store.ErrUnavailable
	}
	ctx, done, ok := s.watch.Begin(ctx)
	if !ok {
		return store.ErrUnavailable
	}
	defer done()
	if err := requests(ctx, client); err != nil {
		s.failures.Add(1)
		s.watch.Doubt()
		return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	}
	return nil
}

func (s *Store) probe(ctx context.Context) error {
	if client := s.client.Load(); client != nil {
		_, err := survey(ctx, *client)
		if err != nil {
			s.disconnect()
		}
		return err
	}
	client, err := rueidis.NewClient(s.option)
	if err != nil {
		return err
	}
	s.client.Store(&client)
	// Dialling may have spent the probe's time on a host that hangs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	masters, err := survey(ctx, client)
	if err != nil {
		s.disconnect()
		return err
	}
	s.logDurability(ctx, masters)
	return nil
}

func (s *Store) disconnect() {
	if client := s.client.Swap(nil); client != nil {
		s.closing.Go((*client).Close) // takes a second if the server hangs
	}
}
