//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"

	"wiltkey-relay/bench/chaos/crowd"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/store/servicetest/local"
)

// maxStorage is ample for the crowd, and small enough to be filled in a moment.
const maxStorage = 64 << 20

// world is all that faults can happen to. One goroutine uses it.
type world struct {
	stage    *stage.Stage
	nodes    []*stage.Node
	services map[string]*local.Service
	crowd    *crowd.Crowd
}

// services are what a cluster stands on.
var services = []struct {
	name      string
	holdsMail bool
	start     func() (*local.Service, error)
}{
	{"redis", true, func() (*local.Service, error) { return local.RedisCluster(local.RedisOptions{}) }},
	{"postgres", true, func() (*local.Service, error) { return local.Postgres() }},
	{"s3", false, local.S3},
}

func newWorld(ctx context.Context, o Options) (*world, error) {
	s, err := stage.Open(ctx, o.Options)
	if err != nil {
		return nil, err
	}
	w := &world{stage: s, services: map[string]*local.Service{}}
	if err := w.start(ctx, o.Nodes); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *world) start(ctx context.Context, nodes int) error {
	env := []string{fmt.Sprintf("WK_MAX_STORAGE=%dMB", maxStorage>>20)}
	if nodes > 1 {
		for _, kind := range services {
			w.stage.Sayf("starting %s", kind.name)
			service, err := kind.start()
			if err != nil {
				return err
			}
			w.services[kind.name], env = service, append(env, service.Env()...)
		}
	}
	for i := range nodes {
		w.nodes = append(w.nodes, w.stage.Node(fmt.Sprint("node-", i), env...))
		if err := w.nodes[i].Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkNodes fails if a relay has ended by itself.
func (w *world) checkNodes() (err error) {
	for _, node := range w.nodes {
		_, died := node.Usage()
		err = errors.Join(err, died)
	}
	return err
}

func (w *world) close() {
	for _, node := range w.nodes {
		node.Kill()
	}
	for name, service := range w.services {
		if err := service.Close(); err != nil {
			w.stage.Sayf("closing %s: %v", name, err)
		}
	}
	w.stage.Close()
}
