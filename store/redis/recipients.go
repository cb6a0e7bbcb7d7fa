package redis

import (
	"context"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
)

// Recipients implements store.Queues.
func (s *Store) Recipients(ctx context.Context, visit func([]proto.ID) error) error {
	var masters []server
	err := s.call(ctx, func(ctx context.Context, client rueidis.Client) (err error) {
		masters, err = survey(ctx, client)
		return err
	})
	for _, master := range masters {
		for cursor, more := uint64(0), true; more && err == nil; more = cursor != 0 {
			var recipients []proto.ID
			if recipients, cursor, err = s.scanQueues(ctx, master.client, cursor); len(recipients) > 0 {
				err = visit(recipients)
			}
		}
	}
	return err
}
