//go:build linux

package wide

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"wiltkey-relay/bench/proc"
	"wiltkey-relay/bench/stage"
)

const (
	// firstSweep is a little less than the time from a relay's start to its first sweep.
	firstSweep     = 19 * time.Second
	expiryLimit    = 2 * time.Minute
	afterShrinking = 2 * time.Second
	probeEvery     = 25 * time.Millisecond
)

// expiry probes with stored mail and logins throughout a sweep, whose CPU includes theirs.
func expiry(t *trial) {
	admin, err := proc.FreeAddr()
	t.check(err)
	t.node = t.stage.Node(t.folder, "WK_ADMIN_ADDR="+admin.String())
	t.crowdStore(true)
	full := t.databaseSize()
	t.start()
	sweep := time.Now().Add(firstSweep)
	returning, envelope := t.enrol(identities(1))[0], t.envelope()
	sender := t.online(identities(1))[0]
	probes := []struct {
		name      string
		call      func() error
		latencies []time.Duration
	}{
		{name: "store during", call: func() error {
			return cmp.Or(sender.Send(stage.InventID(), envelope, ""), sender.Sync(patience), sender.silent())
		}},
		{name: "login during", call: func() error {
			conn, err := t.node.Join(t.ctx, returning)
			if err == nil {
				stage.Reset(conn.NetConn())
			}
			return err
		}},
	}
	stage.Sleep(t.ctx, time.Until(sweep))
	before := t.rest()
	t.check(expect("the database shrinking before the probes", t.databaseSize() < full, false))
	var over atomic.Bool
	t.together(len(probes)+1, func(lane int) error {
		if lane == len(probes) {
			defer over.Store(true)
			return t.awaitSweep(admin, full)
		}
		for probe := &probes[lane]; stage.Sleep(t.ctx, probeEvery) && !over.Load(); {
			began := time.Now()
			if err := probe.call(); err != nil {
				return err
			}
			probe.latencies = append(probe.latencies, time.Since(began))
		}
		return nil
	})
	t.record("sweep", t.waiting, 0, t.rest()-before, nil)
	for _, probe := range probes {
		t.record(probe.name, max(1, len(probe.latencies)), 0, 0, probe.latencies)
	}
}

// awaitSweep returns once little more than the probes' mail is stored. A sweep ends by shrinking the
// database, but a long one does so on the way too. Only then is the relay asked, since that costs it CPU.
func (t *trial) awaitSweep(admin netip.AddrPort, full int64) error {
	for deadline := time.Now().Add(expiryLimit); stage.Sleep(t.ctx, probeEvery) && time.Now().Before(deadline); {
		if t.databaseSize() >= full {
			continue
		}
		left, err := storedBytes(admin)
		stage.Sleep(t.ctx, afterShrinking)
		if err != nil || left <= int64(t.waiting*t.size/100) {
			return err
		}
	}
	return errors.New("the expired mail has not left the database")
}

func storedBytes(admin netip.AddrPort) (bytes int64, err error) {
	response, err := web.Get("http://" + admin.String() + "/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	_, sample, _ := strings.Cut(string(metrics), `wiltkey_storage_used_bytes{tier="sql"}`)
	if _, missing := fmt.Sscan(sample, &bytes); missing != nil {
		return 0, errors.Join(errors.New("the relay's metrics do not say how much is stored"), err)
	}
	return bytes, nil
}

func (t *trial) databaseSize() int64 {
	info, err := os.Stat(t.database)
	if err != nil {
		t.fail(err)
		return 0
	}
	return info.Size()
}
