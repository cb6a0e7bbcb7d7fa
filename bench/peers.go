//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"wiltkey-relay/bench/floor"
	"wiltkey-relay/bench/load"
	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/report"
	"wiltkey-relay/bench/stage"
)

const (
	relayPeer     = report.Subject
	natsPeer      = "nats"
	jetStreamPeer = "jetstream"
	floorPeer     = "floor"
	gatheringPeer = "floor, gathering"
)

// peer is a server that workloads can run on.
type peer struct {
	name    string
	family  string // what -peers calls it
	dialect load.Dialect
	// warmUp is how long traffic runs before it is measured.
	warmUp time.Duration
	// prepare, if set, fetches the program before any run.
	prepare func(*lab, context.Context) error
	// start sets the trial's endpoint, and adds the processes to be measured.
	start func(*trial) error
}

// afterLogins outlasts what follows the logins once: NATS pings each socket after 2 to 2.4 s, and the
// relay gives their memory back.
const afterLogins = 2500 * time.Millisecond

var peers = []peer{
	{relayPeer, relayPeer, load.WiltKey{}, afterLogins, (*lab).buildRelay, startRelay},
	{natsPeer, natsPeer, load.NATS{}, afterLogins, (*lab).installNATS, startNATS("")},
	{jetStreamPeer, jetStreamPeer, load.NATS{JetStream: true}, afterLogins, (*lab).installNATS,
		startNATS(`jetstream { store_dir: "jetstream", sync_interval: always, max_buffered_msgs: 10000000, max_buffered_size: 4GB }`)},
	{floorPeer, floorPeer, load.Floor{}, time.Second / 2, nil, startFloor(0)},
	{gatheringPeer, floorPeer, load.Floor{}, time.Second / 2, nil, startFloor(500 * time.Microsecond)},
}

// launch starts the program that spec describes for a free address, and makes it the endpoint.
func (t *trial) launch(cores int, spec func(addr netip.AddrPort) proc.Spec) error {
	addr, err := proc.FreeAddr()
	if err != nil {
		return err
	}
	s := spec(addr)
	s.Dir, s.Cores = t.folder, t.allCores[:cores]
	process, err := proc.Start(s)
	if err != nil {
		return err
	}
	t.processes = append(t.processes, process)
	t.endpoint = load.Endpoint{Addr: addr, Host: addr.String(), Path: "/ws"}
	return process.AwaitPort(t.ctx, addr)
}

func startRelay(t *trial) error {
	if t.target != "" {
		if t.pid != 0 {
			t.processes = append(t.processes, proc.Attach(t.pid))
		}
		t.endpoint = t.targetEndpoint
		return nil
	}
	return t.launchRelay("data")
}

func (t *trial) launchRelay(folder string, settings ...string) error {
	admin, err := proc.FreeAddr()
	if err != nil {
		return err
	}
	t.admin = admin
	return t.launch(t.cores, func(addr netip.AddrPort) proc.Spec {
		own := stage.Settings(addr, admin.String(), filepath.Join(t.folder, folder))
		return proc.Spec{Path: t.relayPath, Env: slices.Concat(own, settings, t.workload.relayEnv, t.env)}
	})
}

func startNATS(extra string) func(*trial) error {
	return func(t *trial) error {
		config := "listen: \"127.0.0.1:-1\"\nwebsocket { listen: $WEBSOCKET, no_tls: true, compression: false }\n" + extra
		if err := os.WriteFile(filepath.Join(t.folder, "nats.conf"), []byte(config), 0o600); err != nil {
			return err
		}
		return t.launch(1, func(addr netip.AddrPort) proc.Spec {
			return proc.Spec{Path: t.natsPath, Args: []string{"-c", "nats.conf"}, Env: []string{fmt.Sprintf(`WEBSOCKET="%s"`, addr)}}
		})
	}
}

func startFloor(gather time.Duration) func(*trial) error {
	return func(t *trial) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		return t.launch(1, func(addr netip.AddrPort) proc.Spec {
			return proc.Spec{Path: self, Args: []string{"floor", "-listen", addr.String(), "-gather", gather.String()}}
		})
	}
}

func serveFloor(args []string) error {
	flags := flag.NewFlagSet("floor", flag.ContinueOnError)
	var addr netip.AddrPort
	flags.TextVar(&addr, "listen", addr, "the IPv4 `address` and port")
	gather := flags.Duration("gather", 0, "how long events gather between rounds")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if !addr.Addr().Is4() {
		return errors.New("floor is the copier that the bench starts, and needs -listen; to measure it, use -peers floor")
	}
	return floor.Serve(addr, *gather)
}
