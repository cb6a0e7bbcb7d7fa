package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"wiltkey-relay/internal/operator"
	"wiltkey-relay/store/sqldb"
)

func oneFile(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one file: %s", cmd.UseLine())
	}
	return nil
}

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Save the embedded database's keys, tokens and entitlements, and no mail", Args: oneFile,
		RunE: func(cmd *cobra.Command, args []string) error { return backup(cmd, args[0]) },
	}
}

func backup(cmd *cobra.Command, path string) error {
	settings, exists, err := findRelay()
	switch {
	case err != nil:
		return err
	case !exists:
		return noRelay(&settings)
	case settings.PostgresURL != "":
		return sqldb.ErrNotEmbedded
	}
	if err := checkReplaceable(path); err != nil {
		return err
	}
	err = writeAtomically(path, func(w io.Writer) error {
		return send(cmd, settings, operator.Request{Command: operator.Backup}, nil, w)
	})
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "wrote %s, which holds the relay's private key\n", path)
	}
	return err
}

// checkReplaceable lets a backup replace an earlier one, and nothing else, such as the database.
func checkReplaceable(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file: name a file for the backup", path)
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if errors.Is(sqldb.ReadBackupHeader(file), sqldb.ErrNoBackup) {
		return fmt.Errorf("%s exists and is no backup, so it was left alone", path)
	}
	return nil
}

// writeAtomically leaves at path what was there, or all that write gave, with mode 0600.
func writeAtomically(path string, write func(io.Writer) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := os.CreateTemp(dir.Name(), ".wiltkey-backup")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return dir.Sync()
}

func restoreCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Put a backup into the data folder", Args: oneFile,
		RunE: func(cmd *cobra.Command, args []string) error { return restore(cmd, args[0], force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace the keys, tokens and blocks that the data folder has")
	return cmd
}

func restore(cmd *cobra.Command, path string, force bool) error {
	settings, exists, err := findRelay()
	if err != nil {
		return err
	}
	if settings.PostgresURL != "" {
		return sqldb.ErrNotEmbedded
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// A trial first, since opening an empty data folder would already begin a relay there.
	trial, err := sqldb.Unpack(cmd.Context(), file, "")
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was changed", path, err)
	}
	if err := trial.Close(); err != nil {
		return err
	}
	if exists && !force {
		return fmt.Errorf("%s already holds a relay: add --force to replace its keys, tokens and blocks with the backup's", dataDir(&settings))
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	err = send(cmd, settings, operator.Request{Command: operator.Restore}, file, cmd.OutOrStdout())
	if errors.Is(err, sqldb.ErrDamaged) {
		return fmt.Errorf("%w\nMove the data folder aside, and restore again", err)
	}
	return err
}
