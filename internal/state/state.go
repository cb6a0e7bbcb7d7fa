// Package state opens the places where the relay keeps things, as its settings say.
package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/limiter"
	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/sqldb"
	"wiltkey-relay/store/tiered"
)

// What the data folder holds.
const (
	DatabaseFile = "relay.db"
	SpoolDir     = "spool"
	lockFile     = "lock"
	// turnFile is locked by whoever is trying for lockFile, and by a visitor throughout. So a relay
	// waits for a visitor, and for no other relay.
	turnFile = "turn"
)

// ErrInUse tells that another process has the data folder.
var ErrInUse = errors.New("another relay is using this folder")

// Options are what a State is opened with.
type Options struct {
	Config config.Config
	Clock  clockwork.Clock
	Log    *slog.Logger
	// Visitor opens the stores for a moment, for an operator's command. With Postgres it needs no data
	// folder and may run beside any relay, so it has no Blobs unless they are in a bucket.
	Visitor bool
}

// State is the open stores. It is safe for concurrent use.
type State struct {
	DB      *sqldb.DB
	Mail    store.Mail
	Blobs   store.Blobs
	Counter limiter.Counter
	Keys    *Keys

	// Each of these is nil unless it is configured.
	Redis  *redis.Store
	Tiers  *tiered.Mail
	Bucket *blob.S3

	opts Options
	// dataDisk has SQLite and the spool, and bodyDisk the file bodies. They are one unless the settings part them.
	dataDisk, bodyDisk disk
	closers            []func() error
	// opened tells the stores' own goroutines that the fields above are set.
	opened atomic.Bool
}

// Open locks the data folder and opens the stores. A service that is down does not stop it.
func Open(ctx context.Context, opts Options) (*State, error) {
	s := &State{opts: opts, Counter: limiter.NewMemory(opts.Clock)}
	s.dataDisk = &machine.Disk{Dir: opts.Config.DataDir, Clock: opts.Clock}
	s.bodyDisk = s.dataDisk
	for _, step := range []func(context.Context) error{s.lockDataDir, s.openDatabase, s.openRedis, s.openBlobs} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	s.Keys = &Keys{secrets: s.DB, configured: opts.Config.AttestationKey}
	s.opened.Store(true)
	return s, nil
}

// Close closes the stores, last to first.
func (s *State) Close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (s *State) onClose(closer func()) {
	s.closers = append(s.closers, func() error { closer(); return nil })
}

// Clustered tells whether the settings make a relay one node of several.
func Clustered(c *config.Config) bool {
	return c.PostgresURL != "" && c.RedisAddr != "" && c.BucketEndpoint != ""
}

func (s *State) withoutFolder() bool { return s.opts.Visitor && s.opts.Config.PostgresURL != "" }

func (s *State) lockDataDir(ctx context.Context) error {
	if s.withoutFolder() {
		return nil
	}
	dir := s.opts.Config.DataDir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("WK_DATA_DIR: %w", err)
	}
	turn := flock.New(filepath.Join(dir, turnFile))
	if _, err := turn.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return fmt.Errorf("WK_DATA_DIR: %w", err)
	}
	if s.opts.Visitor {
		s.closers = append(s.closers, turn.Unlock)
	} else {
		defer turn.Close()
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("WK_DATA_DIR: %w", err)
	} else if !locked {
		return fmt.Errorf("WK_DATA_DIR: %s: %w", dir, ErrInUse)
	}
	s.closers = append(s.closers, lock.Unlock)
	if err := os.Chmod(dir, 0o700); err != nil {
		return fmt.Errorf("WK_DATA_DIR must belong to the relay's user: %w", err)
	}
	return nil
}

func (s *State) openDatabase(ctx context.Context) (err error) {
	c := &s.opts.Config
	opts := sqldb.Options{Clock: s.opts.Clock, Log: s.opts.Log, Exclusive: !Clustered(c), Visitor: s.opts.Visitor, MaxStorage: s.roomInSQL}
	if c.PostgresURL != "" {
		if s.DB, err = sqldb.OpenPostgres(ctx, string(c.PostgresURL), opts); err != nil {
			return fmt.Errorf("POSTGRES_URL: %w", err)
		}
	} else if s.DB, err = sqldb.OpenSQLite(ctx, filepath.Join(c.DataDir, DatabaseFile), opts); err != nil {
		return err
	}
	s.closers = append(s.closers, s.DB.Close)
	s.Mail = s.DB
	return nil
}

func (s *State) openRedis(context.Context) (err error) {
	c, clock, log := &s.opts.Config, s.opts.Clock, s.opts.Log
	if c.RedisAddr == "" {
		return nil
	}
	s.Redis, err = redis.Open(redis.Options{Addr: string(c.RedisAddr), DB: c.RedisDB, Clock: clock, Log: log, MaxStorage: s.roomInRedis})
	if err != nil {
		return fmt.Errorf("REDIS_ADDR: %w", err)
	}
	s.onClose(s.Redis.Close)
	s.Tiers = tiered.New(tiered.Options{Fast: s.Redis, Durable: s.DB, ThresholdPercent: c.HighRAMPercent, Clock: clock, Log: log})
	s.onClose(s.Tiers.Close)
	s.Mail, s.Counter = s.Tiers, s.Redis.Counter(s.Counter)
	return nil
}

func (s *State) openBlobs(context.Context) (err error) {
	c := &s.opts.Config
	if c.BucketEndpoint == "" {
		if s.withoutFolder() {
			return nil
		}
		if s.Blobs, err = blob.NewDisk(c.LocalStorageDir); err != nil {
			return fmt.Errorf("WK_LOCAL_STORAGE_DIR: %w", err)
		}
		s.bodyDisk = &machine.Disk{Dir: c.LocalStorageDir, Clock: s.opts.Clock}
		return nil
	}
	s.Bucket, err = blob.NewS3(blob.Options{
		Endpoint: string(c.BucketEndpoint), AccessKey: c.BucketAccessKey, SecretKey: c.BucketSecretKey,
		Bucket: c.BucketName, UseSSL: c.BucketUseSSL, Clock: s.opts.Clock, Log: s.opts.Log,
	})
	if err != nil {
		return fmt.Errorf("BUCKET_ENDPOINT: %w", err)
	}
	s.onClose(s.Bucket.Close)
	s.Blobs = s.Bucket
	return nil
}
