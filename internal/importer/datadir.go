package importer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"wiltkey-relay/internal/state"
	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/sqldb"
)

// DataDir moves the embedded database into Postgres and local file bodies into the bucket, as far
// as those are configured. Nothing is deleted before its copy is durable, so it may be run again.
func DataDir(ctx context.Context, opts Options) (err error) {
	c := &opts.Config
	if c.PostgresURL == "" && c.BucketEndpoint == "" {
		return errors.New("nothing to move to: set POSTGRES_URL, BUCKET_ENDPOINT or both")
	}
	m := move{Options: opts}
	if opts.DryRun {
		fmt.Fprintln(opts.Out, "Dry run: nothing is moved.")
	} else {
		c.RedisAddr = "" // Without it no other node may share Postgres.
		if m.stores, err = openStores(ctx, opts); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, m.stores.Close()) }()
	}
	if err := m.database(ctx); err != nil {
		return err
	}
	return m.bodies(ctx)
}

// move is one run of DataDir.
type move struct {
	Options
	stores *state.State // nil in a dry run
}

func (m *move) count(table sqldb.Table) { fmt.Fprintf(m.Out, "%-20s %d\n", table.Name, table.Rows) }

func (m *move) database(ctx context.Context) error {
	path := databasePath(&m.Config)
	tables, err := strandedTables(ctx, &m.Config)
	if err != nil || len(tables) == 0 {
		return err
	}
	if m.DryRun {
		for _, table := range tables {
			m.count(table)
		}
		return nil
	}
	replaced, err := m.stores.DB.TakeOver(ctx, path, m.count)
	switch clash := errors.Is(err, sqldb.ErrBothInUse); {
	case clash && len(sqldb.InUse(tables)) == 0:
		fmt.Fprintf(m.Out, "%s holds no user's data, and is left as it is.\n", path)
		return nil
	case clash:
		return fmt.Errorf("%w. Two relays' queues and keys cannot be merged, so nothing was changed. "+
			"To keep this folder's data, name an empty database in POSTGRES_URL; to keep that of Postgres, move the data folder away", err)
	case err != nil:
		return err
	}
	// Postgres makes a salt as soon as it is opened, and nothing there has used it.
	if replaced = slices.DeleteFunc(replaced, func(name string) bool { return name == "account salt" }); len(replaced) > 0 {
		fmt.Fprintf(m.Out, "Postgres had no user's data, but secrets of its own. The data folder's replace them: %s.\n", strings.Join(replaced, ", "))
	}
	if err := postgresNote.leave(&m.Config); err != nil {
		return err
	}
	// A copy that was kept would hold mail long after its delivery.
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.RemoveAll(path + suffix); err != nil {
			return err
		}
	}
	fmt.Fprintf(m.Out, "Postgres has all of %s, which is now deleted.\n", path)
	return nil
}

func (m *move) bodies(ctx context.Context) error {
	progress := report{Options: m.Options, lastProgress: m.Clock.Now()}
	moved := progress.tally("file bodies")
	disk, bodies := strandedBodies(ctx, &m.Config)
	for body, err := range bodies {
		if err == nil && !m.DryRun {
			err = m.body(ctx, disk, body.Body, moved.added == 0)
		}
		if err := progress.settle(moved, "", err); err != nil {
			return fmt.Errorf("moving files stopped, and can safely be run again: %w", err)
		}
		moved.added++
	}
	if m.Config.BucketEndpoint != "" {
		m.count(sqldb.Table{Name: moved.kind, Rows: moved.added})
	}
	return nil
}

func (m *move) body(ctx context.Context, disk *blob.Disk, id store.BodyID, first bool) error {
	if first {
		if err := bucketNote.leave(&m.Config); err != nil {
			return err
		}
	}
	opened, err := disk.Open(ctx, id, 0, 0)
	if file, ok := opened.(*os.File); ok {
		defer file.Close()
		err = m.stores.Blobs.Put(ctx, id, file.Name())
	} else if errors.Is(err, store.ErrNotFound) { // only the part of a body that was never accepted
		err = nil
	}
	if err != nil {
		return err
	}
	return disk.Delete(ctx, id)
}
