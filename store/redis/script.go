package redis

import (
	"context"
	"crypto/sha1"
	"encoding/hex"

	"github.com/redis/rueidis"
)

// script is Lua that Redis runs atomically.
type script struct{ source, sha string }

// The first line of a script says what it may do while Redis is at its maxmemory.
const (
	refusedWhenFull = "#!lua\n"
	allowedWhenFull = "#!lua flags=allow-oom\n"
)

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source))
	return &script{source, hex.EncodeToString(sum[:])}
}

// invocation is one run of a script. Its keys share a hash tag.
type invocation struct {
	script     *script
	keys, args []string
}

// evaluate runs scripts in one pipeline for each server, in no certain order. rueidis.Lua would
// spend a round trip to every node on loading the script before each batch.
func evaluate(ctx context.Context, client rueidis.Client, calls ...invocation) []rueidis.RedisResult {
	commands := make(rueidis.Commands, len(calls))
	for i, c := range calls {
		commands[i] = client.B().Evalsha().Sha1(c.script.sha).Numkeys(int64(len(c.keys))).Key(c.keys...).Arg(c.args...).Build()
	}
	results := client.DoMulti(ctx, commands...)

	var forgotten []int
	var again rueidis.Commands
	for i, c := range calls {
		if err, ok := rueidis.IsRedisErr(results[i].Error()); ok && err.IsNoScript() {
			forgotten = append(forgotten, i)
			again = append(again, client.B().Eval().Script(c.script.source).Numkeys(int64(len(c.keys))).Key(c.keys...).Arg(c.args...).Build())
		}
	}
	for i, result := range client.DoMulti(ctx, again...) {
		results[forgotten[i]] = result
	}
	return results
}
