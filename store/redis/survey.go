package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

const clusterSlots = 16384

var errUnsuitable = errors.New("unsuitable server")

// server is what one Redis server says of itself.
type server struct {
	client rueidis.Client
	info   map[string]string
	slots  int // how many it serves; all of them outside a cluster
	err    error
}

// survey returns the masters, as soon as those that answered serve all keys between them. A lost
// replica therefore does no harm.
func survey(ctx context.Context, client rueidis.Client) (masters []server, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nodes := client.Nodes()
	answers := make(chan server, len(nodes))
	for _, node := range nodes {
		go func() {
			answer := server{client: node}
			answer.err = answer.ask(ctx)
			answers <- answer
		}()
	}
	served := 0
	for range nodes {
		select {
		case <-ctx.Done(): // a call that is still dialling or queueing ignores its context
			return nil, ctx.Err()
		case answer := <-answers:
			err = cmp.Or(err, answer.err)
			if answer.err == nil && answer.slots > 0 {
				masters = append(masters, answer)
				served += answer.slots
			}
		}
		if served >= clusterSlots {
			return masters, nil
		}
	}
	return nil, cmp.Or(err, errors.New("some keys have no master"))
}

func (s *server) ask(ctx context.Context) error {
	// Unlike INFO, PING fails while Redis loads its data or cannot write to its disk.
	replies := s.client.DoMulti(ctx, s.client.B().Ping().Build(), s.client.B().Info().Build())
	info, err := replies[1].ToString()
	if err := cmp.Or(replies[0].Error(), err); err != nil {
		return err
	}
	s.info = make(map[string]string)
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		s.info[name] = value
	}
	major, _, _ := strings.Cut(s.info["redis_version"], ".")
	switch version, _ := strconv.Atoi(major); {
	case version < 7:
		return fmt.Errorf("%w: it is version %s, and 7 or later is needed", errUnsuitable, s.info["redis_version"])
	case s.info["sentinel_masters"] != "":
		return fmt.Errorf("%w: it is a sentinel, so add ?master_set=NAME", errUnsuitable)
	case s.info["role"] != "master":
		return nil
	case s.info["cluster_enabled"] == "1":
		return s.countSlots(ctx)
	}
	s.slots = clusterSlots
	return nil
}

func (s *server) countSlots(ctx context.Context) error {
	replies := s.client.DoMulti(ctx, s.client.B().ClusterInfo().Build(), s.client.B().ClusterNodes().Build())
	state, stateErr := replies[0].ToString()
	nodes, nodesErr := replies[1].ToString()
	if err := cmp.Or(stateErr, nodesErr); err != nil {
		return err
	}
	if !strings.Contains(state, "cluster_state:ok") {
		return errors.New("the cluster is down")
	}
	const flagsField, firstSlotField = 2, 8
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) <= firstSlotField || !strings.Contains(fields[flagsField], "myself") {
			continue
		}
		for _, span := range fields[firstSlotField:] {
			from, to, _ := strings.Cut(span, "-")
			first, notSlot := strconv.Atoi(from) // such as the note on a slot that is moving
			if last, _ := strconv.Atoi(cmp.Or(to, from)); notSlot == nil {
				s.slots += last - first + 1
			}
		}
	}
	return nil
}

func (s *server) number(name string) float64 {
	number, _ := strconv.ParseFloat(s.info[name], 64)
	return number
}

// memoryUsed counts as Redis does when it decides to refuse a write.
func (s *server) memoryUsed() float64 {
	if s.number("maxmemory") == 0 {
		return 0
	}
	return (s.number("used_memory") - s.number("mem_not_counted_for_evict")) / s.number("maxmemory")
}

// logDurability says what the masters' settings mean for mail, each thing once.
func (s *Store) logDurability(ctx context.Context, masters []server) {
	said := make(map[string]bool)
	say := func(level slog.Level, text string) {
		if !said[text] {
			said[text] = true
			s.log.Log(ctx, level, text)
		}
	}
	for _, master := range masters {
		say(master.persistence(ctx))
		if policy := master.info["maxmemory_policy"]; policy == "noeviction" || master.number("maxmemory") == 0 {
			say(slog.LevelInfo, "Redis evicts nothing: accepted mail is never pushed out")
		} else {
			say(slog.LevelWarn, "Redis has maxmemory-policy "+policy+": when full it deletes waiting mail; set it to noeviction")
		}
	}
}

func (s *server) persistence(ctx context.Context) (slog.Level, string) {
	if s.info["aof_enabled"] != "1" {
		return slog.LevelWarn, "Redis has appendonly off: a crash of Redis loses the mail queued since its last snapshot, " +
			"or all of it if it takes none; set appendonly yes"
	}
	const survives = "queued mail survives a crash of Redis"
	// Managed services often forbid CONFIG.
	config, _ := s.client.Do(ctx, s.client.B().ConfigGet().Parameter("appendfsync").Build()).AsStrMap()
	switch config["appendfsync"] {
	case "always":
		return slog.LevelInfo, "Redis has appendfsync always: " + survives + " and a power loss"
	case "everysec": // Redis answers without writing while an fsync is under way
		return slog.LevelWarn, "Redis has appendfsync everysec: a crash of Redis or a power loss can take the last " +
			"two seconds of queued mail; set appendfsync always"
	case "no":
		return slog.LevelWarn, "Redis has appendfsync no: " + survives + "; a power loss can take the last half minute of it"
	}
	return slog.LevelInfo, "Redis has appendonly on and hides appendfsync: unless that is always, a crash can take the newest queued mail"
}
