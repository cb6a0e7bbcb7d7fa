package redis_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/servicetest/local"
)

var topologies = map[string]func(local.RedisOptions) (*local.Service, error){
	"single": local.Redis, "sentinel": local.RedisSentinel, "cluster": local.RedisCluster,
}

func TestEveryTopologyWithPasswordAndTLS(t *testing.T) {
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := servicetest.RedisWith(t, start, local.RedisOptions{Password: "p@ss,word", TLS: true})
			r := newRig(t, service)
			for to := range 20 {
				r.put(r.letters(100+to, to, 1, 2))
				r.expectQueue(to, 1, 2)
			}
			r.expectWaiting(40)

			trust, _ := service.TLSConfig()
			for fault, o := range map[string]redis.Options{
				"wrong password":      {Addr: strings.Replace(service.URL, "word", "ward", 1), RootCAs: trust.RootCAs},
				"no password":         {Addr: "rediss://" + service.URL[strings.LastIndex(service.URL, "@")+1:], RootCAs: trust.RootCAs},
				"unknown certificate": {Addr: service.URL},
				"no such database":    {Addr: service.URL, RootCAs: trust.RootCAs, DB: 99},
			} {
				o.Log = quiet
				if s, err := redis.Open(o); err == nil {
					s.Close()
					t.Errorf("%s: no error", fault)
				}
			}
		})
	}
}

func (r *rig) expectOutage() {
	r.t.Helper()
	ctx := r.t.Context()
	refusals, removeErr := r.Commit(ctx, r.letters(1, 9, 1, 1), []store.Removal{{Recipient: user(9), Seqs: []store.Seq{1}}})
	_, fetchErr := r.Fetch(ctx, []store.Query{{Recipient: user(9)}})
	for _, err := range []error{refusals[0], removeErr, fetchErr, r.Check(ctx)} {
		if !errors.Is(err, store.ErrUnavailable) {
			r.t.Fatalf("got %v during an outage", err)
		}
	}
	if _, ok := r.Client(); ok || r.Healthy() {
		r.t.Fatal("healthy during an outage")
	}
}

func TestOutages(t *testing.T) {
	t.Parallel()
	service := servicetest.Redis(t)
	service.Stop()
	r := newRig(t, service)
	r.expectOutage()
	service.Start()
	r.awaitHealth(true)
	r.put(r.letters(1, 2, 1, 1))

	service.Kill()
	r.awaitHealth(false)
	r.expectOutage()
	service.Start()
	r.awaitHealth(true)
	r.put(r.letters(1, 2, 2, 1))

	service.Freeze()
	r.clock.Advance(time.Second)
	r.expectOutage() // its first call hangs until the probe gives up
	service.Thaw()
	r.awaitHealth(true)

	service.Do("SCRIPT", "FLUSH")
	r.put(r.letters(1, 2, 3, 1))
	r.expectQueue(2, 1, 2, 3)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	service := servicetest.RedisSentinel(t)
	for _, addr := range []string{service.Addr, service.Addr + "?master_set=other", service.Nodes[0].Addr + "," + service.Nodes[1].Addr} {
		if _, err := redis.Open(redis.Options{Addr: addr, Log: quiet}); err == nil {
			t.Errorf("%s: no error", addr)
		}
	}
	r := newRig(t, service)
	r.put(r.letters(1, 2, 1, 1))
	servicetest.Eventually(t, "the replica has the letter", func() bool { return service.Node(1).Do("DBSIZE") == service.Node(0).Do("DBSIZE") })
	service.Node(0).Kill()
	r.awaitHealth(false)
	r.awaitHealth(true)
	r.put(r.letters(1, 2, 2, 1))
	r.expectQueue(2, 1, 2)
}

func TestClusterNeedsEveryMaster(t *testing.T) {
	t.Parallel()
	service := servicetest.RedisCluster(t)
	service.URL = service.Addr // the plain list
	r := newRig(t, service)
	for to := range 8 {
		r.put(r.letters(1, to, 1, 1))
	}
	node := service.Node(1)
	node.Do("CONFIG", "SET", "maxmemory", "4mb")
	if used, err := r.MemoryUsed(t.Context()); err != nil || used < 0.1 || used > 1 {
		t.Errorf("memory used: %v, %v", used, err)
	}
	for _, outage := range [][2]func(){{node.Freeze, node.Thaw}, {node.Kill, node.Start}} {
		outage[0]()
		r.awaitHealth(false)
		r.expectOutage()
		outage[1]()
		r.awaitHealth(true)
		for to := range 8 {
			r.expectQueue(to, 1)
		}
	}
}

func TestLogsWhatTheSettingsMean(t *testing.T) {
	for want, config := range map[string][]string{
		"INFO msg=\"Redis has appendfsync always":           nil,
		"WARN msg=\"Redis has appendfsync everysec":         {"appendfsync everysec"},
		"INFO msg=\"Redis has appendonly on and hides":      {`rename-command CONFIG ""`},
		"WARN msg=\"Redis has appendonly off":               {"appendonly no"},
		"WARN msg=\"Redis has maxmemory-policy allkeys-lru": {"maxmemory 50mb", "maxmemory-policy allkeys-lru"},
	} {
		var log strings.Builder
		open(t, servicetest.Redis(t, config...), redis.Options{Log: slog.New(slog.NewTextHandler(&log, nil))}).Close()
		if !strings.Contains(log.String(), want) {
			t.Errorf("no %s in %s", want, &log)
		}
	}
}
