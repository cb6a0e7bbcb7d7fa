package redis

import (
	"context"
	"strings"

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

func (s *Store) scanQueues(ctx context.Context, node rueidis.Client, cursor uint64) (recipients []proto.ID, next uint64, err error) {
	prefix, suffix, _ := strings.Cut(lettersKey(proto.ID{}), proto.ID{}.String())
	err = s.call(ctx, func(ctx context.Context, _ rueidis.Client) error {
		found, err := node.Do(ctx, node.B().Scan().Cursor(cursor).Match(prefix+"*"+suffix).Count(512).Build()).AsScanEntry()
		for _, key := range found.Elements {
			if id, ok := proto.ParseID([]byte(key[len(prefix) : len(key)-len(suffix)])); ok {
				recipients = append(recipients, id)
			}
		}
		next = found.Cursor
		return err
	})
	return recipients, next, err
}
