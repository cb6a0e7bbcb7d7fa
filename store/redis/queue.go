package redis

import (
	"context"
	"embed"
	"encoding/binary"
	"encoding/hex"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

var (
	//go:embed lua
	sources embed.FS

	putScript     = queueScript(refusedWhenFull, "put")
	inspectScript = queueScript(allowedWhenFull, "inspect")
	removeScript  = queueScript(allowedWhenFull, "remove")
	fetchScript   = queueScript(allowedWhenFull, "fetch")
)

func queueScript(firstLine, name string) *script {
	return newScript(firstLine + lua("queue") + lua(name))
}

func lua(name string) string {
	source, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

// lettersKey names a recipient's sorted set. The 1 is the version of all that mail keeps in Redis.
func lettersKey(recipient proto.ID) string {
	const prefix = "wk:mail1:{"
	var key [len(prefix) + 2*len(recipient) + 1]byte
	return string(append(hex.AppendEncode(append(key[:0], prefix...), recipient[:]), '}'))
}

// queueKeys are the keys that lua/queue.lua describes.
func queueKeys(recipient proto.ID) []string {
	letters := lettersKey(recipient)
	return []string{letters, letters + ":totals", letters + ":due"}
}

func packSeqs(seqs []store.Seq) string {
	packed := make([]byte, 0, 8*len(seqs))
	for _, seq := range seqs {
		packed = binary.BigEndian.AppendUint64(packed, uint64(seq))
	}
	return rueidis.BinaryString(packed)
}

// Fetch implements store.Mail.
func (s *Store) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	pages := make([]store.Page, len(queries))
	err := s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		// Most queues are empty, and a plain command finds that out far cheaper than a script.
		checks := make(rueidis.Commands, len(queries))
		for i, query := range queries {
			checks[i] = client.B().Exists().Key(lettersKey(query.Recipient)).Build()
		}
		var waiting []int
		var calls []invocation
		now := decimal(s.clock.Now().Unix())
		for i, result := range client.DoMulti(ctx, checks...) {
			exists, err := result.AsBool()
			if err != nil {
				return err
			}
			if query := &queries[i]; exists {
				args := []string{now, decimal(int64(query.MaxBytes)), packSeqs(query.Skip)}
				waiting, calls = append(waiting, i), append(calls, invocation{fetchScript, queueKeys(query.Recipient), args})
			}
		}
		for i, result := range evaluate(ctx, client, calls...) {
			if err := readPage(&pages[waiting[i]], queries[waiting[i]].Recipient, result); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return pages, nil
}

func readPage(page *store.Page, recipient proto.ID, result rueidis.RedisResult) error {
	members, err := result.ToArray()
	if err != nil {
		return err
	}
	page.Letters = make([]store.Letter, 0, len(members))
	for i := range members {
		member, err := members[i].AsBytes()
		if err != nil {
			return err
		}
		if page.More = len(member) == 0; page.More {
			break
		}
		letter, err := decodeMember(recipient, member)
		if err != nil {
			return err
		}
		page.Letters = append(page.Letters, letter)
	}
	return nil
}

// HasNotifiable implements store.Mail.
func (s *Store) HasNotifiable(ctx context.Context, recipient proto.ID) (has bool, err error) {
	err = s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		inspect := invocation{inspectScript, queueKeys(recipient), []string{decimal(s.clock.Now().Unix()), "", ""}}
		totals, err := evaluate(ctx, client, inspect)[0].AsIntSlice()
		has = err == nil && totals[2] > 0
		return err
	})
	return has, err
}
