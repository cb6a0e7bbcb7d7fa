package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/jonboulle/clockwork"
	"golang.org/x/sys/unix"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/importer"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/state"
)

// Setup checks the settings, given as to config.Load, and the folders and services that they name.
// It writes nothing and takes no lock, so a relay may be running on them. Warnings are no error.
func Setup(ctx context.Context, out io.Writer, environ []string, dotenvPath string, limits machine.Limits) error {
	r := &report{out: out}
	for _, name := range config.Misspelt(environ, dotenvPath) {
		r.add("settings", "", warning(name, ""))
	}
	c, err := config.Load(environ, dotenvPath)
	if err != nil {
		r.failEach("settings", err)
		return r.result()
	}
	r.add("settings", "valid, from "+sources(dotenvPath), nil)
	r.step("listen", func() (string, error) { return listenable("WK_BIND", string(c.Bind), strconv.Itoa(c.Port)) })
	if host, port, err := net.SplitHostPort(string(c.AdminAddr)); err == nil { // unless it is off
		r.step("admin port", func() (string, error) { return listenable("WK_ADMIN_ADDR", host, port) })
	}
	r.step("descriptors", func() (string, error) { return descriptors(&c, limits) })
	if r.step("data folder", func() (string, error) { return dataFolder(&c) }) {
		r.failEach("data folder", importer.CheckDataDir(ctx, &c))
	}
	if c.BucketEndpoint == "" {
		r.step("file folder", func() (string, error) { return folder("WK_LOCAL_STORAGE_DIR", c.LocalStorageDir, &c) })
	}
	checkServices(ctx, r, &c)
	return r.result()
}

func sources(dotenvPath string) string {
	if _, err := os.Stat(dotenvPath); err != nil {
		return "the environment; this folder has no " + dotenvPath
	}
	return "the environment and " + dotenvPath
}

// listenable tries another port than the relay's, which is either in use or about to be.
func listenable(setting, host, port string) (string, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return "", withFix(err, "set "+setting+" to an address of this machine, or leave it out")
	}
	return net.JoinHostPort(host, port), listener.Close()
}

// fewSockets is where a descriptor limit is likelier an old default than a choice.
const fewSockets = 10_000

func descriptors(c *config.Config, limits machine.Limits) (string, error) {
	allowed, wanted := limits.SocketsByDescriptors(), c.MaxSockets
	if wanted == 0 {
		wanted = fewSockets
	}
	seen := fmt.Sprintf("a limit of %d allows %d sockets", limits.Descriptors, allowed)
	if allowed < wanted {
		return "", warning(seen, "raise it where the relay starts: ulimit -n, LimitNOFILE in systemd, or --ulimit nofile in Docker")
	}
	return seen, nil
}

func dataFolder(c *config.Config) (string, error) {
	var info unix.Stat_t
	if unix.Stat(c.DataDir, &info) == nil && int(info.Uid) != os.Geteuid() {
		what := fmt.Sprintf("%s belongs to user %d, and this is user %d", c.DataDir, info.Uid, os.Geteuid())
		const fix = "run the relay and this check as the owner of WK_DATA_DIR, or chown it"
		if os.Geteuid() == 0 {
			return "", warning(what, fix)
		}
		return "", failure(what, fix)
	}
	database := filepath.Join(c.DataDir, state.DatabaseFile)
	if err := unix.Access(database, unix.R_OK|unix.W_OK); errors.Is(err, fs.ErrPermission) {
		return "", failure(database+": "+err.Error(), "chown -R WK_DATA_DIR to the relay's user")
	}
	return folder("WK_DATA_DIR", c.DataDir, c)
}

// folder checks that dir can be written to, or made.
func folder(setting, dir string, c *config.Config) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	existing, seen := dir, dir
	info, err := os.Stat(existing)
	for errors.Is(err, fs.ErrNotExist) {
		existing, seen = filepath.Dir(existing), dir+" will be made"
		info, err = os.Stat(existing)
	}
	fix := "set " + setting + " to a folder that the relay's user may write to"
	if err != nil {
		return "", withFix(err, fix)
	}
	if !info.IsDir() {
		return "", failure(existing+" is not a folder", fix)
	}
	if err := unix.Access(existing, unix.R_OK|unix.W_OK|unix.X_OK); err != nil {
		return "", failure(existing+": "+err.Error(), fix)
	}
	spare := (&machine.Disk{Dir: existing, Clock: clockwork.NewRealClock()}).Spare()
	switch {
	case spare > 0:
		return fmt.Sprintf("%s; %s to spare", seen, humanize.IBytes(uint64(spare))), nil
	case c.MaxStorage == 0 && (c.PostgresURL == "" || c.BucketEndpoint == ""):
		return "", failure("less than 10% of the disk of "+dir+" is free, so the relay takes no more mail", "make room, or set WK_MAX_STORAGE")
	}
	return "", warning("less than 10% of the disk of "+dir+" is free", "make room")
}
