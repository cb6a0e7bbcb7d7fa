package bridge

import (
	"context"
	"slices"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// awaitOutbound returns once what these senders have written is at its recipients' homes, so that
// nothing which they send from another relay overtakes it. Peers without a link are not waited for.
func (b *Bridge) awaitOutbound(ctx context.Context, senders []proto.ID) error {
	if len(senders) == 0 {
		return nil
	}
	b.dispatchFresh() // so that the other nodes hear of the mail before an errand
	for _, p := range b.peers {
		if f := p.awaitForwarder(ctx); f == nil {
			p.sendErrand(ctx, wire.Notes{Senders: senders})
		} else if err := f.awaitMailOf(ctx, senders); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// awaitForwarder gives the forwarder of a new link a moment to find its queues. It may return nil.
func (p *peer) awaitForwarder(ctx context.Context) (f *forwarder) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_ = p.poll(ctx, func() (bool, error) {
		if f = p.forwarder.Load(); f != nil {
			return p.waiting.scansEnded.Load() >= f.firstScan, nil
		}
		return p.newest() == nil || p.otherSender(ctx) != 0, nil
	})
	return f
}

// awaitMailOf is awaitOutbound for one peer. No index leads from a sender to their mail, so it reads
// the queues that the forwarder has not finished. It may be called from any goroutine.
func (f *forwarder) awaitMailOf(ctx context.Context, senders []proto.ID) error {
	f.dispatchFresh()
	began, queues := f.router.Now(), f.backlog.queues()
	return f.poll(ctx, func() (bool, error) {
		if len(queues) == 0 || f.forwarder.Load() != f {
			return true, nil
		}
		homes, err := f.opts.DB.Homes(ctx, tagsOf(queues))
		if err != nil {
			return false, err
		}
		doubts, err := f.readDoubts(ctx, f.peer)
		if err != nil {
			return false, err
		}
		var left []proto.ID
		for i, present := range f.router.Present(ctx, queues) {
			if present || !homes[i].At(f.number) { // served here, or waiting for a handover of their own
				continue
			}
			user, waits := queues[i], false
			_, err := f.readQueue(ctx, user, func(l *store.Letter) bool {
				waits = ordered(l.Kind) && leavesBefore(l, began) && slices.Contains(senders, l.Sender) && !doubts[user].has(l.Seq)
				return !waits
			})
			if err != nil {
				return false, err
			}
			if waits {
				left = append(left, user)
			}
		}
		queues = left
		return len(queues) == 0, nil
	})
}
