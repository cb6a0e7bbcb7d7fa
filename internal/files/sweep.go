package files

import (
	"context"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// collectEvery finds the bodies whose claims have expired, or were removed on another node.
	collectEvery = time.Minute
	// collectPause gathers the nudges of a busy relay into one look at the store.
	collectPause = 100 * time.Millisecond
	collectBatch = 128
	sweepEvery   = 6 * time.Hour
	sweepRetry   = 5 * time.Minute
)

// Nudge says that a claim has been removed, so that its body may be unclaimed. It does not block.
func (f *Files) Nudge() {
	select {
	case f.nudged <- struct{}{}:
	default:
	}
}

func (f *Files) keepCollecting() {
	for {
		deleted, err := Collect(f.ctx, f.opts.Bodies, f.opts.Blobs)
		f.deleted.Add(deleted)
		_ = f.explain("deleting a file", err)
		if !f.pause(collectPause, nil) || !f.pause(collectEvery, f.nudged) {
			return
		}
	}
}

// Collect deletes the bodies that nothing reserves or claims. Each step may be repeated, here or
// on another node.
func Collect(ctx context.Context, bodies store.Bodies, blobs store.Blobs) (deleted uint64, err error) {
	for {
		unclaimed, err := bodies.Unclaimed(ctx, collectBatch)
		for _, body := range unclaimed {
			failure := blobs.Delete(ctx, body)
			if failure == nil {
				failure = bodies.Forget(ctx, body)
			}
			if failure != nil {
				err = failure // one that cannot be deleted must not keep the others
			} else {
				deleted++
			}
		}
		if err != nil || len(unclaimed) < collectBatch {
			return deleted, err
		}
	}
}

func (f *Files) keepSweeping() {
	for {
		wait := sweepEvery
		if f.explain("looking for stray files", f.sweep(f.ctx)) != nil {
			wait = sweepRetry
		}
		if !f.pause(wait, nil) {
			return
		}
	}
}

// sweep deletes the bodies that the store knows nothing of. A body is reserved before it is written
// and deleted before it is forgotten, so none in use is among them.
func (f *Files) sweep(ctx context.Context) error {
	for blob, err := range f.opts.Blobs.List(ctx) {
		if err != nil {
			return err
		}
		// A relay that is started on the wrong database by mistake spares what may still be waiting.
		if f.opts.Clock.Since(blob.Written) < proto.PlusHold {
			continue
		}
		known, err := f.opts.Bodies.Known(ctx, blob.Body)
		if err != nil {
			return err
		}
		if !known {
			if err := f.opts.Blobs.Delete(ctx, blob.Body); err != nil {
				return err
			}
			f.strays.Add(1)
		}
	}
	return nil
}

// pause waits for d or for wake, and tells whether to go on.
func (f *Files) pause(d time.Duration, wake <-chan struct{}) bool {
	timer := f.opts.Clock.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.Chan():
	case <-wake:
	case <-f.ctx.Done():
	}
	return f.ctx.Err() == nil
}
