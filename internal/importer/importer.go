// Package importer brings data into the configured stores: an original WiltKey relay's (Original),
// or what this relay's data folder held before a service was added (DataDir).
//
// An original's data is read from its Postgres (postgres.go) and its Redis (redis.go). Each piece
// becomes an arrival (users.go, mail.go, files.go, play.go, social.go), and arrivals are stored in
// batches, each together with the marks that keep a later run from storing them again.
package importer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/store/sqldb"
)

// A batch ends at whichever of these it reaches first.
const (
	batchArrivals = 250
	batchBytes    = 2 << 20
)

// Options say where data comes from, and where it goes.
type Options struct {
	Config config.Config
	// DryRun reads the source, and does not open the relay's stores.
	DryRun bool
	Clock  clockwork.Clock
	Log    *slog.Logger
	// Out gets the counts.
	Out io.Writer
}

// Source is an original relay.
type Source struct {
	// Redis and Postgres are written as the settings are. One of them may be empty.
	Redis    string
	RedisDB  int
	Postgres string
	// Storage is the folder of its local:// files.
	Storage string
	// Zone is that of its timestamps.
	Zone *time.Location
}

// run is one import of an original's data, on one goroutine.
type run struct {
	Options
	source   Source
	stores   *state.State // nil in a dry run
	postgres *postgresSource
	objects  objects
	report   report

	batch   []sqldb.Arrival
	tallies []*tally // of each arrival in the batch
	bytes   int
}

// Original copies an original relay's data, and leaves it as it was. It goes on past a bad row,
// and then fails at the end.
func Original(ctx context.Context, opts Options, source Source) (err error) {
	if source.Redis == "" && source.Postgres == "" {
		return errors.New("nothing to import from: give --from-redis or --from-postgres, or set REDIS_ADDR or POSTGRES_URL")
	}
	if err := CheckDataDir(ctx, &opts.Config); err != nil {
		return err
	}
	r := &run{Options: opts, source: source, report: report{Options: opts, lastProgress: opts.Clock.Now()}}
	r.objects = objects{config: &r.Config, folder: source.Storage}
	if !opts.DryRun {
		// Mail goes to SQL, where it shares a transaction with its mark. The relay reads both tiers.
		opts.Config.RedisAddr = ""
		if r.stores, err = openStores(ctx, opts); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.stores.Close()) }()
		if err := os.MkdirAll(filepath.Dir(r.spoolPath()), 0o700); err != nil {
			return err
		}
	}
	return r.report.finish(r.copyAll(ctx))
}

// openStores insists on services that answer.
func openStores(ctx context.Context, opts Options) (*state.State, error) {
	opts.Config.MaxStorage = state.Unlimited
	stores, err := state.Open(ctx, state.Options{Config: opts.Config, Clock: opts.Clock, Log: opts.Log})
	const stop = "an import cannot run beside a relay or another import, and one is using "
	switch {
	case errors.Is(err, state.ErrInUse):
		return nil, fmt.Errorf(stop+"the data folder %s: stop it first", opts.Config.DataDir)
	case errors.Is(err, sqldb.ErrOtherRelay):
		return nil, errors.New(stop + "the database at POSTGRES_URL: stop every node first")
	case err != nil:
		return nil, err
	case !stores.DB.Healthy():
		return nil, errors.Join(errors.New("the database at POSTGRES_URL does not answer"), stores.Close())
	case stores.Bucket != nil && !stores.Bucket.Healthy():
		return nil, errors.Join(errors.New("the bucket at BUCKET_ENDPOINT does not answer"), stores.Close())
	}
	return stores, nil
}

func (r *run) copyAll(ctx context.Context) (err error) {
	var steps []func(context.Context) error
	if r.source.Postgres != "" {
		if r.postgres, err = openPostgres(ctx, r.source.Postgres, r.source.Zone); err != nil {
			return fmt.Errorf("the original's Postgres: %w", err)
		}
		defer r.postgres.close()
		steps = append(steps, r.copyTokens, r.copyMessages, r.copyFiles,
			r.copyEntitlements, r.copyCertificates, r.copyStories, r.copyReactions, r.copyBudgets)
	}
	if r.source.Redis != "" {
		redis, err := openRedis(r.source.Redis, r.source.RedisDB)
		if err != nil {
			return fmt.Errorf("the original's Redis: %w", err)
		}
		defer redis.Close()
		steps = append(steps, func(ctx context.Context) error { return r.copyRedis(ctx, redis) })
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	if r.DryRun {
		return nil
	}
	return r.stores.DB.FinishImport(ctx)
}

func (r *run) expired(expires int64) bool { return expires <= r.Clock.Now().Unix() }

// readOnly spares the copy of a text that may be a whole file.
func readOnly(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// origin names a piece of the source by its kind and what tells it from others of that kind.
func origin(parts ...string) (o sqldb.Origin) {
	sum := sha256.New()
	for _, part := range parts {
		digest := sha256.Sum256(readOnly(part))
		sum.Write(digest[:])
	}
	sum.Sum(o[:0])
	return o
}

// isNew counts an arrival that is expired or was imported before. Asking spares copying its body.
func (r *run) isNew(ctx context.Context, t *tally, a *sqldb.Arrival) (bool, error) {
	if r.expired(a.Expires) {
		t.skipped++
		return false, nil
	}
	if r.DryRun {
		return true, nil
	}
	was, err := r.stores.DB.WasImported(ctx, a.Origin)
	if was {
		t.before++
	}
	return !was && err == nil, err
}

// add puts an arrival into the batch, unless it has expired.
func (r *run) add(ctx context.Context, t *tally, a sqldb.Arrival) error {
	switch {
	case r.expired(a.Expires):
		t.skipped++
	case r.DryRun:
		t.added++
	default:
		r.batch, r.tallies = append(r.batch, a), append(r.tallies, t)
		if a.Letter != nil {
			r.bytes += a.Letter.Weight()
		}
		if len(r.batch) >= batchArrivals || r.bytes >= batchBytes {
			return r.flush(ctx)
		}
	}
	return nil
}

func (r *run) flush(ctx context.Context) error {
	if len(r.batch) == 0 {
		return nil
	}
	outcomes, err := r.stores.DB.Import(ctx, r.batch)
	if err != nil {
		return fmt.Errorf("storing: %w", err)
	}
	for i, t := range r.tallies {
		switch {
		case outcomes[i] == nil:
			t.added++
		case errors.Is(outcomes[i], sqldb.ErrImportedBefore):
			t.before++
		default:
			t.skipped++
		}
	}
	clear(r.batch)
	r.batch, r.tallies, r.bytes = r.batch[:0], r.tallies[:0], 0
	return nil
}
