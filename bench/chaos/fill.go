//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	ballastSize = 400 << 10
	fillLimit   = time.Minute
)

// fillStore has strangers fill the store to its last kilobyte with mail for one absent user, who
// after a while fetches it.
func fillStore(ctx context.Context, w *world, f fault) error {
	node, hoarder := w.nodes[f.dice%len(w.nodes)], client.NewIdentity()
	return w.note(f.name, history.Refusing, 0, func() error {
		total := 0
		for size := ballastSize; size > 256; {
			stored, err := stuff(ctx, node, hoarder.ID, size)
			if err != nil {
				return err
			}
			if total += stored * size; total > 2*maxStorage {
				return fmt.Errorf("the relay has taken %d bytes, with room for %d", total, maxStorage)
			}
			if stored == 0 {
				size /= 4
			}
		}
		stage.Sleep(ctx, f.length/3)
		return fetchAll(ctx, node, hoarder)
	})
}

// stuff sends as a new user until that is refused, and returns how many messages were stored.
func stuff(ctx context.Context, node *stage.Node, to proto.ID, size int) (int, error) {
	conn, err := join(ctx, node, client.NewIdentity())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	const withinFloodGuard = 90
	text := strings.Repeat("b", size)
	for stored := range withinFloodGuard {
		if err := errors.Join(conn.Send(to, text, ""), conn.Sync(fillLimit)); err != nil {
			return 0, err
		}
		if _, err := conn.Next(0); err == nil { // the only message can be an ERROR
			return stored, nil
		}
	}
	return withinFloodGuard, nil
}

// fetchAll reads and confirms all mail, up to a message that the user sends itself when none comes.
func fetchAll(ctx context.Context, node *stage.Node, who *client.Identity) error {
	conn, err := join(ctx, node, who)
	if err != nil {
		return err
	}
	defer conn.Close()
	for deadline, last := time.Now().Add(fillLimit), false; time.Now().Before(deadline) && ctx.Err() == nil; {
		m, err := conn.Next(400 * time.Millisecond)
		switch {
		case err == nil:
			last = m.SenderID == who.ID.String()
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case last:
			return conn.Sync(fillLimit)
		default:
			if err := conn.Send(who.ID, "the end", ""); err != nil {
				return err
			}
		}
	}
	return errors.Join(errors.New("the ballast could not be fetched"), ctx.Err())
}

// join tries again while the relay is getting over the fault before.
func join(ctx context.Context, node *stage.Node, who *client.Identity) (*client.Conn, error) {
	for deadline := time.Now().Add(fillLimit); ; {
		conn, err := node.Join(ctx, who)
		if err == nil || time.Now().After(deadline) || !stage.Sleep(ctx, 250*time.Millisecond) {
			return conn, err
		}
	}
}
