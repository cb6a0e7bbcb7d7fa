package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/sqldb"
)

// A note is a file in the data folder which says that its data now lives in a service.
type note struct{ file, setting, what string }

var (
	postgresNote = note{"moved-to-postgres", "POSTGRES_URL", "database"}
	bucketNote   = note{"moved-to-bucket", "BUCKET_ENDPOINT", "files"}
)

func (n note) leave(c *config.Config) error {
	text := fmt.Sprintf("This folder's %s moved to the service at %s. The relay does not start without that setting while this file is here.\n", n.what, n.setting)
	return os.WriteFile(filepath.Join(c.DataDir, n.file), []byte(text), 0o600)
}

func (n note) check(c *config.Config, configured bool) error {
	path := filepath.Join(c.DataDir, n.file)
	if _, err := os.Stat(path); err == nil && !configured {
		return fmt.Errorf("%s is not set, but this relay's %s moved there: set it again, or delete %s to start without that data", n.setting, n.what, path)
	}
	return nil
}

func databasePath(c *config.Config) string { return filepath.Join(c.DataDir, state.DatabaseFile) }

// strandedTables lists the embedded database's tables, if Postgres has taken its place.
func strandedTables(ctx context.Context, c *config.Config) ([]sqldb.Table, error) {
	if c.PostgresURL == "" {
		return nil, nil
	}
	return sqldb.SQLiteTables(ctx, databasePath(c))
}

// strandedBodies lists the local file bodies, if a bucket has taken their folder's place.
func strandedBodies(ctx context.Context, c *config.Config) (*blob.Disk, iter.Seq2[store.Blob, error]) {
	if _, err := os.Stat(c.LocalStorageDir); c.BucketEndpoint == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, func(func(store.Blob, error) bool) {}
	}
	disk, err := blob.NewDisk(c.LocalStorageDir)
	if err != nil {
		return nil, func(yield func(store.Blob, error) bool) { yield(store.Blob{}, err) }
	}
	return disk, disk.List(ctx)
}

const remedy = "run `wiltkey-relay import --from-data-dir` with these settings to move it, or unset "

// CheckDataDir fails if the settings would strand data: in the data folder, or in a service to which
// it has moved. It asks no service, and takes no lock.
func CheckDataDir(ctx context.Context, c *config.Config) error {
	return errors.Join(CheckDatabase(ctx, c), checkBodies(ctx, c))
}

// CheckDatabase is the part of CheckDataDir that tells whether the settings lead to the relay's database.
func CheckDatabase(ctx context.Context, c *config.Config) error {
	tables, err := strandedTables(ctx, c)
	if len(sqldb.InUse(tables)) > 0 {
		err = fmt.Errorf("%s holds data that Postgres should now have: "+remedy+"POSTGRES_URL", databasePath(c))
	}
	return errors.Join(err, postgresNote.check(c, c.PostgresURL != ""))
}

func checkBodies(ctx context.Context, c *config.Config) error {
	_, bodies := strandedBodies(ctx, c)
	for _, err := range bodies {
		return cmp.Or(err, fmt.Errorf("%s holds data that the bucket should now have: "+remedy+"BUCKET_ENDPOINT", c.LocalStorageDir))
	}
	return bucketNote.check(c, c.BucketEndpoint != "")
}
