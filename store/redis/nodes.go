package redis

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	rosterKey      = "wk:nodes"
	presencePrefix = "wk:presence:"
	channelPrefix  = "wk:node:"
)

// ErrNoNumber refuses a node for which the roster has no room.
var ErrNoNumber = errors.New("the cluster has its greatest number of nodes")

// Roster is the nodes that hold a lease.
type Roster struct {
	// Number is the caller's own, which no other node has.
	Number int
	// Renewed tells that the caller's lease was still there.
	Renewed bool
	Nodes   []string
	// Now is Redis's clock.
	Now time.Time
}

// The roster is a hash from a node's name to "NUMBER EXPIRY".
var renewLease = newScript(allowedWhenFull + `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local all, taken, reply, mine = redis.call('HGETALL', KEYS[1]), {}, {time[1], time[2], '', '1'}
for i = 1, #all, 2 do
  local number, expiry = string.match(all[i + 1], '(%d+) (%d+)')
  if tonumber(expiry) <= now then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] == ARGV[1] then
    mine = tonumber(number)
  else
    taken[tonumber(number)] = true
    reply[#reply + 1] = all[i]
  end
end
if not mine then
  reply[4] = '0'
  for step = 0, ARGV[4] - 1 do
    local number = (ARGV[3] + step) % ARGV[4]
    if not taken[number] then mine = number break end
  end
end
if mine then
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%d %d', mine, now + ARGV[2]))
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  reply[3] = tostring(mine)
end
return reply`)

// RenewLease keeps a node in the roster for a while. A node without a lease gets the number that it
// prefers, or the next free one below limit.
func (s *Store) RenewLease(ctx context.Context, node string, lease time.Duration, preferred, limit int) (roster Roster, err error) {
	var reply []string
	err = s.call(ctx, func(ctx context.Context, client rueidis.Client) (err error) {
		args := []string{node, decimal(lease.Milliseconds()), strconv.Itoa(preferred), strconv.Itoa(limit)}
		reply, err = evaluate(ctx, client, invocation{renewLease, []string{rosterKey}, args})[0].AsStrSlice()
		return err
	})
	if err != nil {
		return Roster{}, err
	}
	if roster.Number, err = strconv.Atoi(reply[2]); err != nil {
		return Roster{}, ErrNoNumber
	}
	seconds, _ := strconv.ParseInt(reply[0], 10, 64)
	micros, _ := strconv.ParseInt(reply[1], 10, 64)
	roster.Now, roster.Renewed, roster.Nodes = time.Unix(seconds, micros*1000), reply[3] == "1", reply[4:]
	return roster, nil
}

// EndLease takes a node off the roster.
func (s *Store) EndLease(ctx context.Context, node string) error {
	return s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		return client.Do(ctx, client.B().Hdel().Key(rosterKey).Field(node).Build()).Error()
	})
}

// PresenceCall reads what each node says of a user, after changing it if Node is not empty.
type PresenceCall struct {
	User proto.ID
	// Node's entry becomes Value, and is deleted if that is empty.
	Node, Value string
}

// A script, since a plain write is refused while Redis is full.
var setPresence = newScript(allowedWhenFull + `
if ARGV[2] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return redis.call('HGETALL', KEYS[1])`)

// Presence answers each call with the entries by node. A user's entries vanish together once none
// has been set for as long as lasts.
func (s *Store) Presence(ctx context.Context, calls []PresenceCall, lasts time.Duration) ([]map[string]string, error) {
	entries := make([]map[string]string, len(calls))
	return entries, s.call(ctx, func(ctx context.Context, client rueidis.Client) (err error) {
		var writes []invocation
		var reads rueidis.Commands
		for _, c := range calls {
			key := presencePrefix + c.User.String()
			if c.Node == "" {
				reads = append(reads, client.B().Hgetall().Key(key).Build())
			} else {
				writes = append(writes, invocation{setPresence, []string{key}, []string{c.Node, c.Value, decimal(lasts.Milliseconds())}})
			}
		}
		written, read := evaluate(ctx, client, writes...), client.DoMulti(ctx, reads...)
		for i := 0; i < len(calls) && err == nil; i++ {
			results := &written
			if calls[i].Node == "" {
				results = &read
			}
			entries[i], err = (*results)[0].AsStrMap()
			*results = (*results)[1:]
		}
		return err
	})
}

// Dispatch is a message to one node.
type Dispatch struct {
	Node    string
	Message []byte
}

// Publish sends each dispatch on its node's shard channel, and tells which found a subscriber.
func (s *Store) Publish(ctx context.Context, dispatches []Dispatch) ([]bool, error) {
	heard := make([]bool, len(dispatches))
	return heard, s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		commands := make(rueidis.Commands, len(dispatches))
		for i, d := range dispatches {
			// A copy, since a cancelled call may still be writing its arguments.
			commands[i] = client.B().Spublish().Channel(channelPrefix + d.Node).Message(string(d.Message)).Build()
		}
		for i, result := range client.DoMulti(ctx, commands...) {
			subscribers, err := result.AsInt64()
			if err != nil {
				return err
			}
			heard[i] = subscribers > 0
		}
		return nil
	})
}

// Subscribe calls receive with each message to a node, in order, and subscribed once none can be
// missed any more. It returns when ctx ends, Redis is lost, or the channel moves to another master.
func (s *Store) Subscribe(ctx context.Context, node string, subscribed func(), receive func(message string)) error {
	return s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		conn, _ := client.Dedicate()
		defer conn.Close()
		moved := make(chan struct{}, 1)
		// Hooks run on the connection's reader, which saves Receive's hop to another goroutine.
		ended := conn.SetPubSubHooks(rueidis.PubSubHooks{
			OnMessage: func(m rueidis.PubSubMessage) { receive(m.Message) },
			OnSubscription: func(change rueidis.PubSubSubscription) {
				if change.Kind == "sunsubscribe" && len(moved) == 0 {
					moved <- struct{}{}
				}
			},
		})
		if err := conn.Do(ctx, conn.B().Ssubscribe().Channel(channelPrefix+node).Build()).Error(); err != nil {
			return err
		}
		subscribed()
		select {
		case err := <-ended:
			return errors.Join(store.ErrUnavailable, err)
		case <-moved:
		case <-ctx.Done():
		}
		return nil
	})
}
