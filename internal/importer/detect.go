package importer

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/state"
)

// DefaultStorage is where an original keeps local files unless it is told otherwise.
const DefaultStorage = "./wiltkey_local_storage"

// keysSampled bounds the look at a Redis that may hold millions of the relay's own keys.
const keysSampled = 20_000

// Waiting names the places beside the relay that hold an original's data, unless an import has been
// run. It passes over a Redis that is down.
func Waiting(ctx context.Context, c *config.Config, stores *state.State) (places []string, err error) {
	if finished, err := stores.DB.ImportFinished(ctx); finished || err != nil {
		return nil, err
	}
	if c.PostgresURL != "" && inPostgres(ctx, string(c.PostgresURL)) {
		places = append(places, "Postgres")
	}
	if stores.Redis != nil {
		if client, ok := stores.Redis.Client(); ok && inRedis(ctx, client) {
			places = append(places, "Redis")
		}
	}
	if _, err := os.Stat(DefaultStorage); err == nil {
		places = append(places, DefaultStorage)
	}
	return places, nil
}

var errStop = errors.New("seen enough")

func inPostgres(ctx context.Context, url string) bool {
	p, err := openPostgres(ctx, url, time.UTC)
	if err != nil {
		return false
	}
	defer p.close()
	found := false
	for _, name := range []string{"device_tokens", "messages", "entitlements", "client_attestations", "stories"} {
		if table, there := p.tables[name]; there && !found {
			// A table that this role may not read is passed over.
			_ = p.query(ctx, "SELECT 1 FROM "+table+" LIMIT 1", func([][]byte) error {
				found = true
				return nil
			})
		}
	}
	return found
}

func inRedis(ctx context.Context, client rueidis.Client) (found bool) {
	seen := 0
	_ = eachKey(ctx, client, func(key string) error {
		_, _, found = kindOfKey(key)
		if seen++; found || seen >= keysSampled {
			return errStop
		}
		return nil
	})
	return found
}
