package relay

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/gofrs/flock"

	"wiltkey-relay/internal/machine"
	"wiltkey-relay/limiter"
	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/sqldb"
	"wiltkey-relay/store/tiered"
)

// The files of the data folder.
const (
	databaseFile = "relay.db"
	lockFile     = "lock"
)

const unlimited = math.MaxInt64 / 2

// stores is where the relay's state lives, by its settings.
type stores struct {
	db      *sqldb.DB
	mail    store.Mail
	blobs   store.Blobs
	counter limiter.Counter

	// Each of these is nil unless it is configured.
	redis  *redis.Store
	tiers  *tiered.Mail
	bucket *blob.S3

	networked bool // some mail store is
	// limit is WK_MAX_STORAGE, or 0 for what disk allows.
	limit int64
	disk  *machine.Disk
	// opened tells the stores' own goroutines that the fields above are set.
	opened atomic.Bool
}

func (r *Relay) openStores() error {
	c := &r.Config
	s := &stores{
		limit: int64(c.MaxStorage), counter: limiter.NewMemory(r.Clock),
		disk: &machine.Disk{Dir: c.DataDir, Clock: r.Clock}, networked: c.PostgresURL != "" || c.RedisAddr != "",
	}
	if s.limit == 0 && c.PostgresURL != "" && c.BucketEndpoint != "" {
		s.limit = unlimited // nothing is kept on this machine's disk
	}
	r.stores = s
	for _, step := range []func() error{r.lockDataDir, r.openDatabase, r.openRedis, r.openBlobs} {
		if err := step(); err != nil {
			return err
		}
	}
	s.opened.Store(true)
	return nil
}

func (r *Relay) lockDataDir() error {
	dir := r.Config.DataDir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("WK_DATA_DIR: %w", err)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("WK_DATA_DIR: %w", err)
	} else if !locked {
		return fmt.Errorf("WK_DATA_DIR: another relay is using %s", dir)
	}
	r.onStop(lock.Unlock)
	if err := os.Chmod(dir, 0o700); err != nil {
		return fmt.Errorf("WK_DATA_DIR must belong to the relay's user: %w", err)
	}
	return nil
}

// clustered tells whether the settings make this relay one node of several.
func (r *Relay) clustered() bool {
	c := &r.Config
	return c.PostgresURL != "" && c.RedisAddr != "" && c.BucketEndpoint != ""
}

func (r *Relay) openDatabase() (err error) {
	s := r.stores
	opts := sqldb.Options{
		Clock: r.Clock, Log: r.Log, Exclusive: !r.clustered(),
		MaxStorage: func() int64 { return max(s.maxStorage()-s.inRedis(), 0) },
	}
	if url := r.Config.PostgresURL; url != "" {
		if s.db, err = sqldb.OpenPostgres(r.ctx, string(url), opts); err != nil {
			return fmt.Errorf("POSTGRES_URL: %w", err)
		}
	} else if s.db, err = sqldb.OpenSQLite(r.ctx, filepath.Join(r.Config.DataDir, databaseFile), opts); err != nil {
		return err
	}
	r.onStop(s.db.Close)
	s.mail = s.db
	return nil
}

func (r *Relay) openRedis() (err error) {
	c, s := &r.Config, r.stores
	if c.RedisAddr == "" {
		return nil
	}
	s.redis, err = redis.Open(redis.Options{
		Addr: string(c.RedisAddr), DB: c.RedisDB, Clock: r.Clock, Log: r.Log,
		MaxStorage: func() int64 { return max(s.maxStorage()-s.db.Used(), 0) },
	})
	if err != nil {
		return fmt.Errorf("REDIS_ADDR: %w", err)
	}
	r.onStopDo(s.redis.Close)
	s.tiers = tiered.New(tiered.Options{Fast: s.redis, Durable: s.db, ThresholdPercent: c.HighRAMPercent, Clock: r.Clock, Log: r.Log})
	r.onStopDo(s.tiers.Close)
	s.mail, s.counter = s.tiers, s.redis.Counter(s.counter)
	return nil
}

func (r *Relay) openBlobs() (err error) {
	c, s := &r.Config, r.stores
	if c.BucketEndpoint == "" {
		if s.blobs, err = blob.NewDisk(c.LocalStorageDir); err != nil {
			return fmt.Errorf("WK_LOCAL_STORAGE_DIR: %w", err)
		}
		s.disk.Dir = c.LocalStorageDir
		return nil
	}
	s.bucket, err = blob.NewS3(blob.Options{
		Endpoint: string(c.BucketEndpoint), AccessKey: c.BucketAccessKey, SecretKey: c.BucketSecretKey,
		Bucket: c.BucketName, UseSSL: c.BucketUseSSL, Clock: r.Clock, Log: r.Log,
	})
	if err != nil {
		return fmt.Errorf("BUCKET_ENDPOINT: %w", err)
	}
	r.onStopDo(s.bucket.Close)
	s.blobs = s.bucket
	return nil
}

// maxStorage is the room for mail, files and stories in all tiers together.
func (s *stores) maxStorage() int64 {
	if s.limit != 0 || !s.opened.Load() {
		return s.limit
	}
	return max(s.db.Used()+s.disk.Spare(), 0)
}

func (s *stores) inRedis() int64 {
	if !s.opened.Load() || s.tiers == nil {
		return 0
	}
	return s.tiers.Stats().InRedis.Bytes
}

// lanes is how many commits may be under way at once. SQLite has one writer.
func (s *stores) lanes(cores int) int {
	const most = 8
	if !s.networked {
		return 1
	}
	return min(cores, most)
}
