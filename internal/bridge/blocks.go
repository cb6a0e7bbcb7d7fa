package bridge

import (
	"context"
	"sync"
	"sync/atomic"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxBlocks bounds the blocks of other relays' users that are refused here. Past it, the home refuses.
const maxBlocks = 100_000

// blocks is when the nuke blocks end that peers' claims tell of. It is safe for concurrent use.
type blocks struct {
	loading sync.Mutex
	until   atomic.Pointer[map[store.Tag]int64]
}

// loadBlocks enforces no block if they cannot be read: the home still does.
func (b *Bridge) loadBlocks(ctx context.Context) {
	if !b.ready.Load() {
		return
	}
	b.blocks.loading.Lock()
	defer b.blocks.loading.Unlock()
	homes, _ := b.opts.DB.BlockedAway(ctx, maxBlocks)
	until := make(map[store.Tag]int64, len(homes))
	for i := range homes {
		if b.peerAt(&homes[i]) != nil {
			until[homes[i].Tag] = homes[i].BlockedUntil
		}
	}
	b.blocks.until.Store(&until)
}

func (b *Bridge) blockedAtHome(l *store.Letter) bool {
	until := b.blocks.until.Load()
	if until == nil || len(*until) == 0 || l.Forced || l.Hops > 0 || l.Kind == store.Nuke {
		return false
	}
	end, blocked := (*until)[tagOf(l.Recipient)]
	return blocked && end > b.opts.Clock.Now().Unix() && !b.router.Online(l.Recipient)
}

// yieldBlock ends a block that is the home's to keep now. It stays while a nuke waits here,
// which may be the one that has just left and has followed its recipient back.
func (b *Bridge) yieldBlock(ctx context.Context, user proto.ID) error {
	lifted, err := b.opts.DB.UnblockIfDelivered(ctx, user)
	if !lifted {
		return err
	}
	return b.router.Refresh(ctx, user)
}
