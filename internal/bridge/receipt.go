package bridge

import (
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

// storingTime is how long another node gets to finish a batch that it has begun.
const storingTime = 5 * time.Second

var errSuperseded = errors.New("the peer has opened another mail stream")

// takeReceipt ends the turn of any other mail stream, and returns what the last one has stored.
func (p *peer) takeReceipt(ctx context.Context) (receipt wire.Receipt, turn int64, err error) {
	const pause = 20 * time.Millisecond
	for waited := time.Duration(0); p.opts.Cluster != nil && waited < storingTime; waited += pause {
		if kept, err := p.opts.DB.Receipt(ctx, p.number); err != nil || !kept.Pending || !p.sleep(ctx, pause) {
			break
		}
	}
	kept, turn, err := p.opts.DB.TakeReceipt(ctx, p.number)
	if err != nil || len(kept.Letters) == 0 {
		return receipt, turn, err
	}
	if err := wire.Parse(kept.Letters, &receipt); err != nil || !kept.Pending {
		return receipt, turn, err
	}

	// A crash came in between, so the queues must tell.
	var stored []wire.Entry
	queues := map[proto.ID][]store.Seq{}
	for _, e := range receipt.Entries {
		seqs, read := queues[e.Recipient]
		if !read {
			if err := p.readQueue(ctx, e.Recipient, func(l *store.Letter) { seqs = append(seqs, l.Seq) }); err != nil {
				return receipt, 0, err
			}
			slices.Sort(seqs)
			queues[e.Recipient] = seqs
		}
		if _, found := slices.BinarySearch(seqs, e.Got); found {
			stored = append(stored, e)
		}
	}
	return wire.Receipt{Entries: stored}, turn, p.setReceipt(ctx, turn, stored, false)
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
