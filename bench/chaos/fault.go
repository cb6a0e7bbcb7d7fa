//go:build linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"wiltkey-relay/bench/chaos/crowd"
	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/store/servicetest/local"
)

// fault is a kind of fault, or with its dice rolled, one in a plan.
type fault struct {
	name string
	// length is the time that the plan sets aside for it. Mishaps go on beneath the faults that follow.
	length time.Duration
	inject func(context.Context, *world, fault) error
	dice   int
}

// catalogue lists the kinds of fault. Those of phones are there twice in a cluster, to keep their share.
func catalogue(cluster bool) []fault {
	all := []fault{
		{name: "kill", length: 2 * time.Second, inject: killNode},
		{name: "sigterm", length: 2 * time.Second, inject: stopNode},
		{name: "fill", length: 3 * time.Second, inject: fillStore},
	}
	for _, mishap := range crowd.Mishaps {
		all = append(all, fault{name: string(mishap), length: 800 * time.Millisecond, inject: strike})
	}
	if !cluster {
		return all
	}
	all = append(all, all[len(all)-len(crowd.Mishaps):]...)
	for _, service := range services {
		effect := history.Refusing
		if service.holdsMail {
			effect = history.TierDown
		}
		add := func(verb string, down, up func(*local.Service) error) {
			all = append(all, fault{name: verb + "-" + service.name, length: 2 * time.Second, inject: outage(service.name, effect, down, up)})
		}
		add("stop", (*local.Service).Stop, (*local.Service).Start)
		add("kill", (*local.Service).Kill, (*local.Service).Start)
		add("freeze", (*local.Service).Freeze, (*local.Service).Thaw)
	}
	return all
}

func names(faults []fault) (names []string) {
	for _, f := range faults {
		if !slices.Contains(names, f.name) {
			names = append(names, f.name)
		}
	}
	return names
}

// plan deals the faults from a shuffled deck, so that every kind comes before any comes again.
func plan(o Options) ([]fault, error) {
	deck := catalogue(o.Nodes > 1)
	for _, name := range o.Only {
		if !slices.Contains(names(deck), name) {
			return nil, fmt.Errorf("with %d nodes there is no fault %q, only %s", o.Nodes, name, strings.Join(names(deck), ", "))
		}
	}
	deck = slices.DeleteFunc(deck, func(f fault) bool { return len(o.Only) > 0 && !slices.Contains(o.Only, f.name) })
	random := rand.New(rand.NewPCG(o.Seed, 0))
	var faults []fault
	for len(faults) < o.Faults {
		for _, i := range random.Perm(len(deck)) {
			f := deck[i]
			f.length, f.dice = time.Duration(float64(f.length)*o.Pace*(0.5+random.Float64())), random.Int()
			faults = append(faults, f)
		}
	}
	return faults[:o.Faults], nil
}

// strike lasts long enough for some phones to pass the 5 s after which live mail is stored.
func strike(_ context.Context, w *world, f fault) error {
	w.crowd.Strike(crowd.Mishap(f.name), 0.25, 10*f.length)
	return nil
}

// note runs do, and records it as a fault.
func (w *world) note(name string, effect history.Effect, node int, do func() error) error {
	start := w.crowd.Now()
	err := do()
	w.crowd.Note(history.Fault{Name: name, Effect: effect, Node: node, Start: start, End: w.crowd.Now()})
	return err
}

func killNode(ctx context.Context, w *world, f fault) error {
	return w.restart(ctx, f, history.Crash, func(node *stage.Node) error {
		node.Kill()
		return nil
	})
}

func stopNode(ctx context.Context, w *world, f fault) error {
	return w.restart(ctx, f, history.Refusing, func(node *stage.Node) error {
		_, err := node.Stop(ctx)
		return err
	})
}

func (w *world) restart(ctx context.Context, f fault, effect history.Effect, end func(*stage.Node) error) error {
	i := f.dice % len(w.nodes)
	if err := w.note(fmt.Sprintf("%s of node %d", f.name, i), effect, i, func() error { return end(w.nodes[i]) }); err != nil {
		return err
	}
	if len(w.nodes) > 1 {
		stage.Sleep(ctx, f.length/2) // the others have to do without it
	}
	return w.nodes[i].Start(ctx)
}

// outage takes a service away for a while; of a Redis Cluster, all of it or one master.
func outage(name string, effect history.Effect, down, up func(*local.Service) error) func(context.Context, *world, fault) error {
	return func(ctx context.Context, w *world, f fault) error {
		service, label := w.services[name], f.name
		if i := f.dice % (len(service.Nodes) + 1); i < len(service.Nodes) {
			service, label = service.Nodes[i], fmt.Sprintf("%s (master %d)", label, i)
		}
		return w.note(label, effect, 0, func() error {
			if err := down(service); err != nil {
				return err
			}
			stage.Sleep(ctx, f.length*3/4)
			return up(service)
		})
	}
}
