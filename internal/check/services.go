package check

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/google"
	"wiltkey-relay/store/redis"
)

const serviceTimeout = 10 * time.Second

func checkServices(ctx context.Context, r *report, c *config.Config) {
	if c.PostgresURL != "" {
		r.step("Postgres", func() (string, error) { return postgres(ctx, c) })
	}
	if c.RedisAddr != "" {
		checkRedis(r, c)
	}
	if c.BucketEndpoint != "" {
		r.step("S3", func() (string, error) { return bucket(ctx, c) })
	}
	checkGoogle(r, c)
}

func checkGoogle(r *report, c *config.Config) {
	client, faults := google.FromSettings(c, nil)
	for _, fault := range faults {
		r.add("Google", "", withFix(fault.Err, fault.Fix))
	}
	if client != nil && (client.CanAttest() || client.CanPush()) {
		r.add("Google", "each credentials file holds a key; Google was not asked about them", nil)
	}
}

// postgres does not go through sqldb, which would take the relay's lock and migrate.
func postgres(ctx context.Context, c *config.Config) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	const fix = "check that Postgres runs, and the host, user, password and database in POSTGRES_URL"
	parsed, err := pgxpool.ParseConfig(string(c.PostgresURL))
	if err != nil { // Its text may quote the password.
		return "", failure("POSTGRES_URL is malformed, or names a file that cannot be read", "write postgres://USER:PASSWORD@HOST:5432/DATABASE")
	}
	conn, err := pgx.ConnectConfig(ctx, parsed.ConnConfig)
	if err != nil {
		return "", withFix(err, fix)
	}
	defer conn.Close(ctx)
	var version string
	var readOnly, mayCreate bool
	err = conn.QueryRow(ctx, `SELECT current_setting('server_version'), current_setting('transaction_read_only')::bool,
		coalesce(has_schema_privilege(to_regnamespace('wiltkey'), 'CREATE'), has_database_privilege(current_database(), 'CREATE'))`,
	).Scan(&version, &readOnly, &mayCreate)
	switch {
	case err != nil:
		return "", withFix(err, fix)
	case readOnly:
		return "", failure("the database is read-only", "point POSTGRES_URL at the primary")
	case !mayCreate:
		return "", failure("the user may not create the relay's tables", "make it the owner of the database, or of a schema named wiltkey")
	}
	return "version " + version, nil
}

// checkRedis repeats what the store says when it connects, which covers how durable mail is there.
func checkRedis(r *report, c *config.Config) {
	var said warnings
	store, err := redis.Open(redis.Options{Addr: string(c.RedisAddr), DB: c.RedisDB, Log: slog.New(&said)})
	if err == nil {
		healthy := store.Healthy()
		if store.Close(); !healthy {
			err = fmt.Errorf("unavailable: %w", said.cause)
		}
	}
	if r.add("Redis", "answers", withFix(err, "check that Redis 7 or later runs, and REDIS_ADDR and REDIS_DB")) {
		for _, text := range said.texts {
			r.add("Redis", "", warning(text, ""))
		}
	}
}

// warnings is a slog.Handler that keeps what is logged. Read it once its writers have stopped.
type warnings struct {
	mu    sync.Mutex
	texts []string
	cause error
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.texts = append(w.texts, record.Message)
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok {
			w.cause = err
		}
	}
	return nil
}

// bucket does not go through package blob, which would create a missing one.
func bucket(ctx context.Context, c *config.Config) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	const fix = "check that the service runs, and BUCKET_ENDPOINT, BUCKET_USE_SSL, BUCKET_NAME and both keys"
	s3, err := minio.New(string(c.BucketEndpoint), &minio.Options{
		Creds: credentials.NewStaticV4(c.BucketAccessKey, c.BucketSecretKey, ""), Secure: c.BucketUseSSL, MaxRetries: 1,
	})
	if err != nil {
		return "", withFix(err, fix)
	}
	exists, err := s3.BucketExists(ctx, c.BucketName)
	if !exists {
		return "answers; the relay will create the bucket " + c.BucketName, withFix(err, fix)
	}
	return "has the bucket " + c.BucketName, nil
}
