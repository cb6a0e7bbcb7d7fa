//go:build linux

package stage

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"

	"wiltkey-relay/bench/proc"
)

// Node is a relay that keeps its data from one start to the next. Addr and the methods that connect
// are safe for concurrent use; one goroutine calls the others.
type Node struct {
	// Cgroup, if set, is the cgroup.procs file that the relay joins before its first instruction.
	Cgroup string

	binary, folder string
	env            []string
	starts         int
	process        *proc.Process // nil while it is down
	addr           atomic.Pointer[netip.AddrPort]
}

// Settings are those of every relay that the bench starts.
func Settings(addr netip.AddrPort, admin, dataDir string) []string {
	return []string{
		"WK_BIND=" + addr.Addr().String(), fmt.Sprint("PORT=", addr.Port()), "WK_ADMIN_ADDR=" + admin,
		"WK_DATA_DIR=" + dataDir, "WK_ISSUANCE_DIFFICULTY=1",
	}
}

// Node prepares a relay with these settings, as NAME=value.
func (s *Stage) Node(name string, env ...string) *Node {
	return &Node{binary: s.Relay, folder: filepath.Join(s.scratch, name), env: env}
}

// DataDir is the relay's data folder.
func (n *Node) DataDir() string { return filepath.Join(n.folder, "data") }

// Addr returns where the relay listens, or nil while it is down. Every start has a port of its own.
func (n *Node) Addr() *netip.AddrPort { return n.addr.Load() }

// Start runs the relay, and waits until it listens.
func (n *Node) Start(ctx context.Context) error {
	n.starts++
	dir := filepath.Join(n.folder, fmt.Sprint("start-", n.starts))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	addr, err := proc.FreeAddr()
	if err != nil {
		return err
	}
	cores, err := proc.Cores()
	if err != nil {
		return err
	}
	// The relay sizes itself by its cgroup as it starts, so a shell joins that and then becomes the relay.
	const script = `{ [ -z "$1" ] || echo $$ >"$1"; } && exec "$0"`
	n.process, err = proc.Start(proc.Spec{
		Path: "/bin/sh", Args: []string{"-c", script, n.binary, n.Cgroup}, Dir: dir, Cores: cores,
		Env: append(Settings(addr, "off", n.DataDir()), n.env...),
	})
	if err != nil {
		return err
	}
	if err := n.process.AwaitPort(ctx, addr); err != nil {
		return n.explain(err)
	}
	n.addr.Store(&addr)
	return nil
}

// Stop sends SIGTERM, and fails unless the relay shuts down cleanly. It returns all that the relay has used.
func (n *Node) Stop(ctx context.Context) (proc.Usage, error) {
	n.addr.Store(nil)
	defer n.Kill()
	if err := n.process.Stop(ctx); err != nil {
		return proc.Usage{}, n.explain(err)
	}
	return proc.Total(n.process)
}

// Kill ends the relay as a crash would, if it runs.
func (n *Node) Kill() {
	n.addr.Store(nil)
	if n.process != nil {
		n.process.Kill()
		n.process = nil
	}
}

// Usage measures a started relay. It fails if the relay has ended by itself.
func (n *Node) Usage() (proc.Usage, error) {
	usage, err := proc.Total(n.process)
	if err != nil || usage.RSS == 0 {
		n.addr.Store(nil)
		return usage, n.explain(errDied)
	}
	return usage, nil
}

// Descriptors counts the files and sockets that a started relay has open.
func (n *Node) Descriptors() (int, error) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.process.Pid()))
	return len(open), err
}

func (n *Node) explain(err error) error {
	return fmt.Errorf("%s: %w; its log ends:\n%s", filepath.Base(n.folder), err, n.process.Log())
}
