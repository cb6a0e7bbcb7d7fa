package redis

import (
	"context"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const walkWeight = 256 << 10

var walkScript = queueScript(allowedWhenFull, "walk")

// Walk implements store.Walker.
func (s *Store) Walk(ctx context.Context, visit func([]store.Letter) error) error {
	seen := map[tag]bool{} // SCAN may repeat a key
	return s.Recipients(ctx, func(recipients []proto.ID) error {
		for _, recipient := range recipients {
			if key := tagOf(&recipient); !seen[key] {
				seen[key] = true
				if err := s.walkQueue(ctx, recipient, visit); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *Store) walkQueue(ctx context.Context, recipient proto.ID, visit func([]store.Letter) error) error {
	for after := store.Seq(0); ; {
		var page store.Page
		err := s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
			args := []string{decimal(s.clock.Now().Unix()), packSeqs([]store.Seq{after}), decimal(walkWeight)}
			return readPage(&page, recipient, evaluate(ctx, client, invocation{walkScript, queueKeys(recipient), args})[0])
		})
		if err != nil || len(page.Letters) == 0 {
			return err
		}
		after = page.Letters[len(page.Letters)-1].Seq
		if err := visit(page.Letters); err != nil || !page.More {
			return err
		}
	}
}
