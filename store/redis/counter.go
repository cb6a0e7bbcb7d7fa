package redis

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/limiter"
)

const counterPrefix = "wk:count:"

// Counts leave Lua as text, since its numbers have only 53 bits.
const returnCount = `return {redis.call('GET', KEYS[1]) or '0', redis.call('PTTL', KEYS[1])}`

var (
	addScript = newScript(refusedWhenFull + `
redis.call('INCRBY', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2], 'NX')
` + returnCount)
	getScript = newScript("#!lua flags=no-writes\n" + returnCount)
)

// counter is safe for concurrent use.
type counter struct {
	store    *Store
	fallback limiter.Counter
}

// Counter returns counts that all nodes share. While Redis is down or full they are kept in
// fallback, where Get and Take still find them afterwards, so that a ban or a challenge outlasts
// the outage in which it was made.
func (s *Store) Counter(fallback limiter.Counter) limiter.Counter { return counter{s, fallback} }

func (c counter) Add(ctx context.Context, key string, delta int64, ttl time.Duration) (int64, time.Duration) {
	count, left, err := c.run(ctx, addScript, key, decimal(delta), decimal(milliseconds(ttl)))
	if err != nil {
		return c.fallback.Add(ctx, key, delta, ttl)
	}
	return count, left
}

func (c counter) Get(ctx context.Context, key string) (int64, time.Duration) {
	count, left := c.fallback.Get(ctx, key)
	if shared, sharedLeft, err := c.run(ctx, getScript, key); err == nil && sharedLeft > 0 && (left == 0 || shared >= count) {
		return shared, sharedLeft
	}
	return count, left
}

func (c counter) Set(ctx context.Context, key string, count int64, ttl time.Duration) {
	err := c.store.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		return client.Do(ctx, client.B().Set().Key(counterPrefix+key).Value(decimal(count)).PxMilliseconds(milliseconds(ttl)).Build()).Error()
	})
	if err != nil {
		c.fallback.Set(ctx, key, count, ttl)
	} else {
		c.fallback.Take(ctx, key)
	}
}

func (c counter) Take(ctx context.Context, key string) int64 {
	var shared int64
	err := c.store.call(ctx, func(ctx context.Context, client rueidis.Client) (err error) {
		shared, err = client.Do(ctx, client.B().Getdel().Key(counterPrefix+key).Build()).AsInt64()
		if rueidis.IsRedisNil(err) {
			return nil
		}
		return err
	})
	if local := c.fallback.Take(ctx, key); err != nil || shared == 0 {
		return local
	}
	return shared
}

func (c counter) run(ctx context.Context, script *script, key string, args ...string) (count int64, left time.Duration, err error) {
	err = c.store.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		reply, err := evaluate(ctx, client, invocation{script, []string{counterPrefix + key}, args})[0].AsIntSlice()
		if err == nil {
			count, left = reply[0], time.Duration(max(reply[1], 0))*time.Millisecond
		}
		return err
	})
	return count, left, err
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// milliseconds is at least 1, the shortest lifetime that Redis takes.
func milliseconds(ttl time.Duration) int64 { return max(ttl.Milliseconds(), 1) }
