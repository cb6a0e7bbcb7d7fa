package importer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/store/redis"
)

// redisSource is an original's Redis, which it sends only commands that read.
type redisSource struct {
	*redis.Store
	client rueidis.Client
}

func openRedis(address string, db int) (*redisSource, error) {
	// What the store logs is about the relay's own mail.
	s, err := redis.Open(redis.Options{Addr: address, DB: db, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	client, ok := s.Client()
	if !ok {
		s.Close()
		return nil, errors.New("it does not answer")
	}
	return &redisSource{s, client}, nil
}

// eachKey passes on the keys of every master, some perhaps twice.
func eachKey(ctx context.Context, client rueidis.Client, each func(key string) error) error {
	for _, node := range client.Nodes() {
		info, err := node.Do(ctx, node.B().Info().Section("replication").Build()).ToString()
		if err != nil {
			return err
		}
		if !strings.Contains(info, "role:master") {
			continue
		}
		scanner := rueidis.NewScanner(func(cursor uint64) (rueidis.ScanEntry, error) {
			return node.Do(ctx, node.B().Scan().Cursor(cursor).Count(1000).Build()).AsScanEntry()
		})
		for key := range scanner.Iter() {
			if err := each(key); err != nil {
				return err
			}
		}
		if err := scanner.Err(); err != nil {
			return err
		}
	}
	return nil
}

// keyKind is one kind of the original's keys.
type keyKind struct {
	prefix, name string
	// copy gets the key, and what follows its prefix.
	copy func(r *run, ctx context.Context, t *tally, s *redisSource, key, name string) error
}

var keyKinds = []keyKind{
	{"queue:", kindMail, (*run).copyQueue},
	{"block:", "nuke blocks", (*run).copyBlock},
	{"push:", "push tokens", (*run).copyPushToken},
	{"voucher:used:", "spent vouchers", (*run).copyVoucher},
}

func kindOfKey(key string) (kind keyKind, name string, ok bool) {
	for _, kind := range keyKinds {
		if name, ok := strings.CutPrefix(key, kind.prefix); ok {
			return kind, name, true
		}
	}
	return kind, "", false
}

func (r *run) copyRedis(ctx context.Context, s *redisSource) error {
	for _, kind := range keyKinds {
		r.report.tally(kind.name)
	}
	return eachKey(ctx, s.client, func(key string) error {
		kind, name, ok := kindOfKey(key)
		if !ok {
			return nil
		}
		t := r.report.tally(kind.name)
		err := kind.copy(r, ctx, t, s, key, name)
		if refusal, ok := rueidis.IsRedisErr(err); ok && strings.HasPrefix(refusal.Error(), "WRONGTYPE") {
			err = bad("the key is of another type")
		}
		return r.report.settle(t, "Redis "+kind.prefix+"*", err)
	})
}

// expiry returns when a key expires, which is in the past if it is gone. One that never does gets
// the longest life of its kind. stamp tells the key from a later one of the same name.
func (r *run) expiry(ctx context.Context, s *redisSource, key string, longest time.Duration) (expires int64, stamp string, err error) {
	expires, err = s.client.Do(ctx, s.client.B().Expiretime().Key(key).Build()).AsInt64()
	stamp = strconv.FormatInt(expires, 10)
	if expires == -1 {
		expires = r.Clock.Now().Add(longest).Unix()
	}
	return expires, stamp, err
}

// eachMember passes on the members of a sorted set in order. Pages follow scores and not ranks, which
// shift as a running original delivers.
func (s *redisSource) eachMember(ctx context.Context, key string, each func(rueidis.ZScore) error) error {
	// A member may be a whole file, so a page is as many as can be held if all are.
	const smallSet = 8 << 20
	page := int64(1)
	if size, err := s.client.Do(ctx, s.client.B().MemoryUsage().Key(key).Samples(0).Build()).AsInt64(); err == nil && size <= smallSet {
		page = 10_000
	}
	for from, passed := "-inf", int64(0); ; {
		command := s.client.B().Zrangebyscore().Key(key).Min(from).Max("+inf").Withscores().Limit(passed, page).Build()
		members, err := s.client.Do(ctx, command).AsZScores()
		if err != nil {
			return err
		}
		for _, member := range members {
			if score := fmt.Sprint(member.Score); score != from {
				from, passed = score, 0
			}
			passed++
			if err := each(member); err != nil {
				return err
			}
		}
		if int64(len(members)) < page {
			return nil
		}
	}
}
