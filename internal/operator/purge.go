package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// purged counts what went of one identity.
type purged struct{ sent, received int }

func (o *Operator) purge(ctx context.Context, ids []proto.ID, out io.Writer) error {
	counts := make(map[proto.ID]*purged, len(ids))
	for _, id := range ids {
		counts[id] = new(purged)
		if err := o.State.DB.PurgePlay(ctx, id); err != nil {
			return err
		}
		// This ends Plus, and waits for the mail that the identity's closed sockets have handed back.
		if err := o.refresh(ctx, id); err != nil {
			return err
		}
	}
	var failed error
	for _, tier := range o.tiers() {
		failed = errors.Join(failed, tier.Walk(ctx, func(letters []store.Letter) error { return purgeFrom(ctx, tier, letters, counts) }))
	}
	failed = errors.Join(failed, o.forgetHomes(ctx, counts), o.deleteUnclaimed(ctx), o.State.DB.Sweep(ctx))
	if failed != nil {
		return fmt.Errorf("the purge is incomplete, so run it again: %w", failed)
	}
	for _, id := range ids {
		fmt.Fprintf(out, "%s is purged: %d sent, %d waiting for it, and any stories\n", id, counts[id].sent, counts[id].received)
	}
	return nil
}

func purgeFrom(ctx context.Context, tier store.Mail, letters []store.Letter, counts map[proto.ID]*purged) error {
	var removals []store.Removal
	var tallies []*int
	for i := range letters {
		letter := &letters[i]
		if to := counts[letter.Recipient]; to != nil {
			tallies = append(tallies, &to.received)
		} else if from := cmp.Or(counts[letter.Payer], counts[letter.Sender]); from != nil {
			tallies = append(tallies, &from.sent)
		} else {
			continue
		}
		if len(removals) == 0 || removals[len(removals)-1].Recipient != letter.Recipient {
			removals = append(removals, store.Removal{Recipient: letter.Recipient})
		}
		last := &removals[len(removals)-1]
		last.Seqs = append(last.Seqs, letter.Seq)
	}
	if len(removals) == 0 {
		return nil
	}
	if _, err := tier.Commit(ctx, nil, removals); err != nil {
		return err
	}
	for _, tally := range tallies {
		*tally++
	}
	return nil
}

// forgetHomes deletes the records, kept for bridges, that the identities last logged in here. What a
// peer has claimed stays: it holds no id, and the peer would not say it again.
func (o *Operator) forgetHomes(ctx context.Context, counts map[proto.ID]*purged) error {
	const page = 1024
	var tags []store.Tag
	for after := int64(0); ; {
		homes, _, err := o.State.DB.OwnClaims(ctx, after, page)
		if err != nil {
			return err
		}
		for _, home := range homes {
			if after = home.Version; counts[home.ID] != nil {
				tags = append(tags, home.Tag)
			}
		}
		if len(homes) < page {
			break
		}
	}
	return o.State.DB.ChangeHomes(ctx, tags, func(_ int, home *store.Home) {
		if home.At(store.Here) {
			*home = store.Home{}
		}
	})
}

// deleteUnclaimed does now what a relay does within a minute of running.
func (o *Operator) deleteUnclaimed(ctx context.Context) (err error) {
	if o.State.Blobs != nil {
		_, err = files.Collect(ctx, o.State.DB, o.State.Blobs)
	}
	return err
}
