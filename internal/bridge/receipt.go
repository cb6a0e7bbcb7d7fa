package bridge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// A batch is noted before it is stored, and what was stored is noted before it is answered. A new
// mail stream begins with that receipt, so the peer never sends again what has arrived.
// If the relay dies between the two notes, a letter was stored if it is in its queue, or if its
// removal was noted.

// storingTime is how long another node gets to finish a batch that it has begun.
const storingTime = 5 * time.Second

var errSuperseded = errors.New("the peer has opened another mail stream")

// takeReceipt ends the turn of any other mail stream, and returns what the last one has stored.
func (p *peer) takeReceipt(ctx context.Context) (receipt wire.Receipt, turn int64, err error) {
	if p.opts.Cluster != nil {
		storing, cancel := context.WithTimeout(ctx, storingTime)
		defer cancel()
		_ = p.poll(storing, func() (bool, error) { // or else that node is dead
			kept, err := p.opts.DB.Receipt(storing, p.number)
			return !kept.Pending, err
		})
	}
	kept, turn, err := p.opts.DB.TakeReceipt(ctx, p.number)
	if err != nil || len(kept.Letters) == 0 {
		return receipt, turn, err
	}
	if err := wire.Parse(kept.Letters, &receipt); err != nil || !kept.Pending {
		return receipt, turn, err
	}

	if receipt.Entries, err = p.findStored(ctx, receipt.Entries); err != nil {
		return receipt, 0, err
	}
	return receipt, turn, p.setReceipt(ctx, turn, receipt.Entries, false)
}

// findStored keeps the entries of a pending receipt that were stored.
func (p *peer) findStored(ctx context.Context, entries []wire.Entry) ([]wire.Entry, error) {
	seen := map[proto.ID]map[store.Seq]bool{}
	for _, e := range entries {
		if seen[e.Recipient] != nil {
			continue
		}
		seqs := map[store.Seq]bool{}
		seen[e.Recipient] = seqs
		partial, err := p.readQueue(ctx, e.Recipient, func(l *store.Letter) bool { seqs[l.Seq] = true; return true })
		if err != nil || partial {
			return nil, cmp.Or(err, store.ErrUnavailable)
		}
	}
	// Behind the queues, since a removal is noted before it is made.
	removals, err := p.opts.DB.Removals(ctx, p.number)
	for _, removal := range removals {
		if seqs := seen[removal.Recipient]; seqs != nil {
			for _, seq := range removal.Seqs {
				seqs[seq] = true
			}
		}
	}
	return slices.DeleteFunc(entries, func(e wire.Entry) bool { return !seen[e.Recipient][e.Got] }), err
}

// noteRemovals comes before any letters are deleted.
func (b *Bridge) noteRemovals(ctx context.Context, removals []store.Removal) {
	byPeer := map[store.Peer][]store.Removal{}
	for _, removal := range removals {
		for _, seq := range removal.Seqs {
			if number := bringerOf(seq); number != store.Here {
				byPeer[number] = appendLetter(byPeer[number], removal.Recipient, seq)
			}
		}
	}
	for number, letters := range byPeer {
		_ = b.opts.DB.NoteRemovals(ctx, number, letters) // mail in Redis must flow while SQL is down
	}
}

func (p *peer) setReceipt(ctx context.Context, turn int64, entries []wire.Entry, pending bool) (err error) {
	kept := store.Receipt{Pending: pending}
	if len(entries) > 0 {
		if kept.Letters, err = wire.Append(nil, &wire.Receipt{Entries: entries}); err != nil {
			return err
		}
	}
	ours, err := p.opts.DB.SetReceipt(ctx, p.number, turn, kept)
	if err == nil && !ours {
		return errSuperseded
	}
	return err
}
