// Package operator carries out the operator's commands. A running relay does that itself, when asked
// through a Unix socket in its data folder (socket.go); otherwise the command's own process opens
// the stores (send.go).
package operator

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/internal/state"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

// Command names what is to be done.
type Command string

// The commands, as they are typed.
const (
	Key     Command = "key"
	Allow   Command = "allow"
	Block   Command = "block"
	Unblock Command = "unblock"
	Purge   Command = "purge"
	Top     Command = "top"
	Backup  Command = "backup"
	Restore Command = "restore"
)

// Request is a command with its arguments.
type Request struct {
	Command Command
	IDs     []proto.ID
	// Count is how many identities Top lists.
	Count int
}

// Operator acts on open stores. It is safe for concurrent use.
type Operator struct {
	State   *state.State
	DataDir string
	// Router is nil outside a running relay.
	Router *router.Router
}

// Run carries out a request. Restore reads its backup from in, and Backup writes one to out; the
// others write text for the operator.
func (o *Operator) Run(ctx context.Context, r Request, in io.Reader, out io.Writer) error {
	switch r.Command {
	case Key:
		key, err := o.State.Keys.Signing(ctx)
		if err == nil {
			fmt.Fprintf(out, "%x\n", key.Public())
		}
		return err
	case Allow, Block, Unblock:
		return o.decide(ctx, r, out)
	case Purge:
		return o.purge(ctx, r.IDs, out)
	case Top:
		return o.top(ctx, r.Count, out)
	case Backup:
		return o.backup(ctx, out)
	case Restore:
		return o.restore(ctx, in, out)
	}
	return fmt.Errorf("the running relay has no command %q: restart it after an upgrade", r.Command)
}

// tiers are the places where mail waits.
func (o *Operator) tiers() []store.Walker {
	if o.State.Redis == nil {
		return []store.Walker{o.State.DB}
	}
	return []store.Walker{o.State.DB, o.State.Redis}
}

// scratchFolder holds a backup while it is packed or unpacked. Listen clears what a crash left there.
const scratchFolder = "scratch"

func (o *Operator) scratchDir() (string, error) {
	dir := filepath.Join(o.DataDir, scratchFolder)
	return dir, os.MkdirAll(dir, 0o700)
}

func (o *Operator) backup(ctx context.Context, out io.Writer) error {
	// A key that is made later would be missing from the backup.
	if _, err := o.State.Keys.Signing(ctx); err != nil {
		return err
	}
	if _, err := o.State.Keys.Address(ctx); err != nil {
		return err
	}
	dir, err := o.scratchDir()
	if err != nil {
		return err
	}
	return o.State.DB.Backup(ctx, out, dir)
}

func (o *Operator) restore(ctx context.Context, in io.Reader, out io.Writer) error {
	dir, err := o.scratchDir()
	if err != nil {
		return err
	}
	snapshot, err := sqldb.Unpack(ctx, in, dir)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	db := o.State.DB
	before, err := db.WithStanding(ctx, store.Undecided)
	if err != nil {
		return err
	}
	if err := db.Restore(ctx, snapshot, o.Router != nil); err != nil {
		return err
	}
	fmt.Fprintln(out, "restored")
	after, err := db.WithStanding(ctx, store.Undecided)
	if err != nil {
		return err
	}
	return o.refreshOnline(ctx, append(before, after...))
}
