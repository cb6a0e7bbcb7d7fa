package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"
	_ "time/tzdata" // for --time-zone in a container that has no zone files

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/importer"
)

// importFlags are empty unless they are given.
type importFlags struct {
	redis, postgres, storage, zone string
	fromDataDir, dryRun            bool
}

func importCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use: "import", Short: "Copy an original relay's data, or move the data folder's into Postgres and the bucket",
		Long: "Copies an original WiltKey relay's tokens, mail, files and stories into the configured stores, and leaves\n" +
			"the source as it is. With --from-data-dir, moves this relay's own data into a newly configured Postgres or\n" +
			"bucket. Stop the relay first. Either may be run again.",
		Args: cobra.NoArgs, RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.redis, "from-redis", "", "the original's Redis, written as REDIS_ADDR is (default: REDIS_ADDR)")
	flags.StringVar(&f.postgres, "from-postgres", "", "the original's Postgres URL (default: POSTGRES_URL)")
	flags.StringVar(&f.storage, "from-storage", "", "the original's folder of files (default: WK_LOCAL_STORAGE_DIR, or "+importer.DefaultStorage+")")
	flags.StringVar(&f.zone, "time-zone", "", "the time zone of the original's host, such as Europe/Budapest (default: this host's)")
	flags.BoolVar(&f.fromDataDir, "from-data-dir", false, "move the embedded database and local files instead")
	flags.BoolVar(&f.dryRun, "dry-run", false, "read and count, and write nothing")
	for _, name := range []string{"from-redis", "from-postgres", "from-storage", "time-zone"} {
		cmd.MarkFlagsMutuallyExclusive("from-data-dir", name)
	}
	return cmd
}

func (f *importFlags) run(cmd *cobra.Command, _ []string) error {
	settings, err := loadSettings()
	if err != nil {
		return err
	}
	opts := importer.Options{Config: settings, DryRun: f.dryRun, Clock: clockwork.NewRealClock(), Log: newLog(), Out: cmd.OutOrStdout()}
	if f.fromDataDir {
		return importer.DataDir(cmd.Context(), opts)
	}
	source, err := f.source(&settings)
	if err != nil {
		return err
	}
	return importer.Original(cmd.Context(), opts, source)
}

func (f *importFlags) source(c *config.Config) (importer.Source, error) {
	zone, err := time.LoadLocation(cmp.Or(f.zone, "Local"))
	if err != nil {
		return importer.Source{}, fmt.Errorf("--time-zone must be a name such as Europe/Budapest or UTC, in that letter case: %w", err)
	}
	storage := importer.DefaultStorage
	if c.LocalStorageDir != filepath.Join(c.DataDir, "files") { // The original has this setting too.
		storage = c.LocalStorageDir
	}
	return importer.Source{
		Redis: cmp.Or(f.redis, string(c.RedisAddr)), RedisDB: c.RedisDB, Postgres: cmp.Or(f.postgres, string(c.PostgresURL)),
		Storage: cmp.Or(f.storage, storage), Zone: zone,
	}, nil
}
