//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"wiltkey-relay/bench/load"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/bench/wire"
	"wiltkey-relay/proto"
)

type options struct {
	workloads      []workload
	peers          []peer
	targetEndpoint load.Endpoint

	relay, target, dir, svg, profiles string
	env                               []string
	counted                           []int // the processes of services that the caller runs
	pid, cores                        int
	rounds, size, group               int
	seconds, scale                    float64
	escapes, spread, json             bool
}

func parseOptions(args []string) (*options, error) {
	o := &options{}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	peerList := flags.String("peers", "relay,nats,jetstream,floor", "the servers to measure")
	flags.StringVar(&o.relay, "relay", "", "measure this relay `binary` instead of building one")
	flags.StringVar(&o.target, "target", "", "drive the running relay at this `URL`, such as ws://127.0.0.1:8090; it needs\nWK_ISSUANCE_DIFFICULTY=1, must trust X-Real-IP, and for files needs Plus for all")
	flags.IntVar(&o.pid, "pid", 0, "the target's process, for CPU and memory")
	flags.Func("env", "a `K=V` setting for the relay; repeatable", func(setting string) error {
		if strings.Index(setting, "=") < 1 {
			return errors.New("want NAME=VALUE")
		}
		o.env = append(o.env, setting)
		return nil
	})
	flags.Func("count", "the process `id` of a service that -env names, whose CPU and its children's count too; repeatable", func(text string) error {
		pid, err := strconv.Atoi(text)
		o.counted = append(o.counted, pid)
		return err
	})
	flags.IntVar(&o.cores, "cores", 1, "cores for the relay; the load's is the last to be given")
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each workload on each peer")
	flags.Float64Var(&o.seconds, "seconds", 2, "measured time of a paced run, after its warm-up")
	flags.Float64Var(&o.scale, "scale", 1, "factor on sockets, rates and file sizes")
	flags.IntVar(&o.size, "size", 256, "envelope size in bytes")
	flags.BoolVar(&o.escapes, "escapes", false, "fill envelopes with JSON escapes")
	flags.IntVar(&o.group, "group", 50, "members of a group, the sender included")
	flags.BoolVar(&o.spread, "spread", false, "in offline, send each message to the next recipient")
	flags.StringVar(&o.dir, "dir", "", "a `folder` on a real disk for the servers' data (default: the user's cache folder)")
	flags.BoolVar(&o.json, "json", false, "print JSON instead of tables")
	flags.StringVar(&o.svg, "svg", "", "draw a chart into this `file`")
	flags.StringVar(&o.profiles, "profiles", "", "save the relay's CPU profile of each paced workload in this `folder`")
	flags.Usage = func() {
		fmt.Fprint(os.Stderr, "Usage: go run ./bench [flags] [workload…]\n\nWorkloads (default: those up to bridge):\n")
		for _, w := range workloads {
			fmt.Fprintf(os.Stderr, "  %-16s %s\n", w.name, w.shape(&options{scale: 1, group: 50}))
		}
		fmt.Fprint(os.Stderr, "\nFlags:\n")
		flags.PrintDefaults()
	}

	names, err := stage.ParseNames(flags, args)
	if err != nil {
		return nil, err
	}
	var workloadErr, peerErr, targetErr error
	if o.target != "" {
		o.targetEndpoint, targetErr = parseTarget(o.target)
	}
	o.workloads, workloadErr = choose("workload", workloads, func(w workload) string { return w.name }, names)
	if len(names) == 0 {
		o.workloads = slices.DeleteFunc(o.workloads, func(w workload) bool { return w.onRequest })
	}
	o.peers, peerErr = choose("peer", peers, func(p peer) string { return p.family }, strings.Split(*peerList, ","))
	return o, errors.Join(workloadErr, peerErr, targetErr, o.check())
}

// choose returns the named ones among all, or all if there are no names.
func choose[T any](kind string, all []T, nameOf func(T) string, names []string) ([]T, error) {
	var known []string
	for _, item := range all {
		known = append(known, nameOf(item))
	}
	for i, name := range names {
		if names[i] = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(known, names[i]) {
			return nil, fmt.Errorf("unknown %s %q: choose from %s", kind, name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool {
		return len(names) > 0 && !slices.Contains(names, nameOf(item))
	}), nil
}

func (o *options) check() error {
	switch {
	case o.rounds < 1 || o.cores < 1:
		return errors.New("-rounds and -cores must be at least 1")
	case !(o.seconds >= 0.1 && o.seconds <= 3600):
		return errors.New("-seconds must be from 0.1 to 3600")
	case !(o.scale > 0 && o.scale <= 100):
		return errors.New("-scale must be above 0 and at most 100")
	case o.size < wire.MinEnvelope || o.size >= proto.MinFile:
		return fmt.Errorf("-size must be from %d to %d; a larger envelope is a file", wire.MinEnvelope, proto.MinFile-1)
	case o.group < 2 || o.group > proto.MaxRecipients+1:
		return fmt.Errorf("-group must be from 2 to %d", proto.MaxRecipients+1)
	case o.pid != 0 && o.target == "":
		return errors.New("-pid needs -target")
	case o.target != "" && (o.relay != "" || o.env != nil || o.cores != 1):
		return errors.New("-relay, -env and -cores cannot change a -target, which is already running")
	}
	return nil
}

func parseTarget(target string) (load.Endpoint, error) {
	u, err := url.Parse(target)
	if err != nil || u.Scheme != "ws" && u.Scheme != "http" || u.Hostname() == "" {
		return load.Endpoint{}, fmt.Errorf("-target %q: want ws://HOST:PORT; the load speaks no TLS", target)
	}
	port := u.Port()
	if port == "" {
		port = "80"
	}
	resolved, err := net.ResolveTCPAddr("tcp4", net.JoinHostPort(u.Hostname(), port))
	if err != nil {
		return load.Endpoint{}, fmt.Errorf("-target: %w", err)
	}
	path := strings.TrimSuffix(strings.TrimSuffix(u.EscapedPath(), "/"), "/ws") + "/ws"
	addr := resolved.AddrPort()
	return load.Endpoint{Addr: netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()), Host: u.Host, Path: path}, nil
}

// scaled applies -scale to a number of users.
func (o *options) scaled(n int) int { return max(2, int(math.Round(float64(n)*o.scale))) }

func (o *options) measuredTime() time.Duration {
	return time.Duration(o.seconds * float64(time.Second))
}
