package operator

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const watchEvery = time.Second

func (o *Operator) decide(ctx context.Context, r Request, out io.Writer) error {
	decision := store.Barred
	if r.Command == Allow {
		decision = store.Allowed
	}
	for _, id := range r.IDs {
		before, err := o.State.DB.Decide(ctx, id, decision, r.Command != Unblock)
		if err != nil {
			return err
		}
		fmt.Fprintln(out, id, describe(r.Command, before))
		if err := o.refresh(ctx, id); err != nil {
			return fmt.Errorf("that is recorded, but open sockets may not know yet: %w", err)
		}
	}
	return nil
}

func describe(command Command, before store.Decisions) string {
	allowed, blocked := before.Has(store.Allowed), before.Has(store.Barred)
	switch {
	case command == Allow && blocked:
		return "is allowed, but stays blocked until you unblock it"
	case command == Allow && allowed:
		return "was already allowed"
	case command == Allow:
		return "is allowed"
	case command == Block && blocked:
		return "was already blocked"
	case command == Block:
		return "is blocked"
	case !blocked:
		return "was not blocked"
	case allowed:
		return "is unblocked, and still allowed"
	}
	return "is unblocked"
}

func (o *Operator) refresh(ctx context.Context, id proto.ID) error {
	if o.Router == nil {
		return nil
	}
	return o.Router.Refresh(ctx, id)
}

func (o *Operator) refreshOnline(ctx context.Context, ids []proto.ID) error {
	for _, id := range ids {
		if o.Router != nil && o.Router.Online(id) {
			if err := o.refresh(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// WatchBlocks closes the sockets of identities that were blocked in a shared database without a word
// to this node: from a machine that runs no relay, or while Redis was down. It returns when ctx ends.
func (o *Operator) WatchBlocks(ctx context.Context, clock clockwork.Clock) {
	ticker := clock.NewTicker(watchEvery)
	defer ticker.Stop()
	var enforced []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
		}
		if !o.State.DB.Healthy() {
			continue
		}
		// The database logs its failures, and the next tick tries again.
		epoch, err := o.State.DB.AccessEpoch(ctx)
		if err != nil || bytes.Equal(epoch, enforced) {
			continue
		}
		if blocked, err := o.State.DB.WithStanding(ctx, store.Barred); err == nil && o.refreshOnline(ctx, blocked) == nil {
			enforced = epoch
		}
	}
}
