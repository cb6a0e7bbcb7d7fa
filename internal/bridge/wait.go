package bridge

import (
	"context"
	"iter"
	"time"

	"wiltkey-relay/internal/router"
)

// sleep tells whether the time has passed before ctx ended.
func (b *Bridge) sleep(ctx context.Context, d time.Duration) bool {
	return b.await(ctx, nil, d)
}

// await waits for a bell, at most for d, and tells whether ctx is still alive.
func (b *Bridge) await(ctx context.Context, news router.Bell, d time.Duration) bool {
	timer := b.opts.Clock.NewTimer(d)
	defer timer.Stop()
	select {
	case <-news:
	case <-timer.Chan():
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// poll returns once done is true or has failed, or ctx has ended.
func (b *Bridge) poll(ctx context.Context, done func() (bool, error)) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !b.sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// offer queues an item if there is room.
func offer[T any](queue chan<- T, item T) bool {
	select {
	case queue <- item:
		return true
	default:
		return false
	}
}

// drain waits for an item and yields it with those behind it, until ctx ends. A queue has one drain.
func drain[T any](ctx context.Context, queue chan T) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for {
			select {
			case <-ctx.Done():
				return
			case first := <-queue:
				items := []T{first}
				for len(queue) > 0 && len(items) < cap(queue) {
					items = append(items, <-queue)
				}
				if !yield(items) {
					return
				}
			}
		}
	}
}
