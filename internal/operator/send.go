package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sys/unix"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/importer"
	"wiltkey-relay/internal/state"
)

// A relay that is starting or stopping has the folder and no socket. Stopping takes longest when a
// store is down.
const (
	patience   = 30 * time.Second
	retryEvery = 50 * time.Millisecond
)

// Exists tells whether the settings lead to a relay's data, so that a command given in the wrong
// folder does not quietly act on a new, empty relay.
func Exists(c *config.Config) (bool, error) {
	if c.PostgresURL != "" {
		return true, nil
	}
	if conn, err := dial(c.DataDir); err == nil { // whose own settings may name Postgres
		return true, conn.Close()
	}
	_, err := os.Stat(filepath.Join(c.DataDir, state.DatabaseFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, advise(err)
}

// Send has a request carried out by the relay that runs in the data folder, or else by this process.
func Send(ctx context.Context, c config.Config, r Request, in io.Reader, out io.Writer, log *slog.Logger) error {
	for start := time.Now(); ; time.Sleep(retryEvery) {
		conn, dialErr := dial(c.DataDir)
		if dialErr == nil {
			return ask(ctx, conn, r, in, out)
		}
		err := visit(ctx, c, r, in, out, log)
		if !errors.Is(err, state.ErrInUse) {
			return advise(err)
		}
		if time.Since(start) > patience {
			return fmt.Errorf("%w, and takes no commands: %w", err, dialErr)
		}
	}
}

func advise(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w\nRun this as root or as the relay's user, who must be able to reach the data folder by this path", err)
	}
	return err
}

func visit(ctx context.Context, c config.Config, r Request, in io.Reader, out io.Writer, log *slog.Logger) (err error) {
	if r.Command == Key && c.AttestationKey != nil {
		_, err := fmt.Fprintf(out, "%x\n", c.AttestationKey.Public())
		return err
	}
	if r.Command != Purge && r.Command != Top {
		c.RedisAddr = ""
	}
	if r.Command != Purge {
		c.BucketEndpoint, c.LocalStorageDir = "", c.DataDir // so that nothing else is made
	}
	if c.PostgresURL == "" {
		resume, err := actAsOwner(c.DataDir)
		if err != nil {
			return err
		}
		defer resume()
	}
	// With Postgres a command needs no access to the data folder, and may have none.
	if unix.Access(c.DataDir, unix.R_OK|unix.X_OK) == nil {
		if err := importer.CheckDatabase(ctx, &c); err != nil {
			return err
		}
	}
	s, err := state.Open(ctx, state.Options{Config: c, Clock: clockwork.NewRealClock(), Log: log, Visitor: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	return (&Operator{State: s, DataDir: c.DataDir}).Run(ctx, r, in, out)
}

// actAsOwner makes root act as the owner of a folder, or of the one in which it will be made, so that
// no file is left there which the relay cannot open.
func actAsOwner(dir string) (resume func(), err error) {
	if os.Geteuid() != 0 {
		return func() {}, nil
	}
	var folder syscall.Stat_t
	for syscall.Stat(dir, &folder) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	if folder.Uid == 0 {
		return func() {}, nil
	}
	group := os.Getegid()
	if err := errors.Join(syscall.Setegid(int(folder.Gid)), syscall.Seteuid(int(folder.Uid))); err != nil {
		return nil, fmt.Errorf("cannot act as the owner of %s: %w", dir, err)
	}
	// A process may always return to its real ids.
	return func() { _, _ = syscall.Seteuid(0), syscall.Setegid(group) }, nil
}
