package redis

import (
	"context"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Beside implements store.Tier, in two round trips.
func (s *Store) Beside(ctx context.Context, letters []store.Letter) ([]store.Waiting, error) {
	if len(letters) == 0 {
		return nil, nil
	}
	type place struct {
		queue *queue
		share *total
		payer *ledger
	}
	b := &batch{charges: newBooks(), now: decimal(s.clock.Now().Unix())}
	queues, places := make(map[proto.ID]*queue), make([]place, len(letters))
	for i := range letters {
		letter := &letters[i]
		q := b.queueOf(queues, letter.Recipient)
		places[i] = place{q, q.shareOf(tagOf(&letter.Sender)), b.charges.payer(tagOf(&letter.Payer))}
	}
	err := s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		if err := b.charges.apply(ctx, client, b.now); err != nil { // which, without changes, only reads
			return err
		}
		return b.inspect(ctx, client)
	})
	if err != nil {
		return nil, err
	}
	waiting := make([]store.Waiting, len(letters))
	for i, p := range places {
		waiting[i] = store.Waiting{Share: p.share.stored, Queue: p.queue.total.stored, Sender: p.payer.before}
	}
	return waiting, nil
}
