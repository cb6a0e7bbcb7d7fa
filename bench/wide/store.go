//go:build linux

package wide

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

const (
	// perStranger is how many letters wait for each of the users who crowd a store.
	perStranger = 10
	// firstSweep is a little less than the time from a relay's start to its first sweep.
	firstSweep     = 19 * time.Second
	expiryLimit    = 2 * time.Minute
	afterShrinking = 2 * time.Second
	probeEvery     = 25 * time.Millisecond
)

func (t *trial) database() string { return filepath.Join(t.node.DataDir(), "relay.db") }

// fill writes mail into the store of a relay that has not started, as if it had come at a given
// time. A recipient's letters come in runs, each with a sender and a commit of its own.
func (t *trial) fill(recipients []proto.ID, each, run int, at time.Time) error {
	if err := os.MkdirAll(t.node.DataDir(), 0o700); err != nil {
		return err
	}
	db, err := sqldb.OpenSQLite(t.ctx, t.database(), sqldb.Options{Clock: clockwork.NewFakeClockAt(at)})
	if err != nil {
		return err
	}
	letter := store.Letter{Expires: at.Add(proto.Hold).Unix(), Envelope: proto.AppendText(nil, []byte(t.envelope())), Size: int64(t.size)}
	var letters []store.Letter
	for done := 0; done < each; done += run {
		for some := range slices.Chunk(recipients, 5000) {
			letters = letters[:0]
			for _, letter.Recipient = range some {
				letter.Sender = stage.InventID()
				letter.Payer = letter.Sender
				for range min(run, each-done) {
					letter.Seq++
					letters = append(letters, letter)
				}
			}
			refusals, err := db.Commit(t.ctx, letters, nil)
			if err = cmp.Or(err, cmp.Or(refusals...)); err != nil {
				return errors.Join(err, db.Close())
			}
		}
	}
	return db.Close()
}

func (t *trial) fillQueues(users []*client.Identity) {
	ids := make([]proto.ID, len(users))
	for i, who := range users {
		ids[i] = who.ID
	}
	t.check(t.fill(ids, t.each, 50, time.Now()))
}

// crowdStore fills the store with mail for users who never come.
func (t *trial) crowdStore(expired bool) {
	if t.waiting == 0 {
		return
	}
	ids, at := make([]proto.ID, t.waiting/perStranger), time.Now()
	for i := range ids {
		ids[i] = stage.InventID()
	}
	if expired {
		at = at.Add(-proto.Hold)
	}
	t.check(t.fill(ids, perStranger, perStranger, at))
}

func (t *trial) databaseSize() int64 {
	info, err := os.Stat(t.database())
	if err != nil {
		t.fail(err)
		return 0
	}
	return info.Size()
}

// expiry probes with stored mail and logins until the database has shrunk, which is a sweep's last
// step. The sweep's CPU includes theirs.
func expiry(t *trial) {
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
	t.together(len(probes), func(lane int) error {
		probe, lastFull := &probes[lane], time.Now()
		for stage.Sleep(t.ctx, probeEvery) && time.Since(lastFull) < afterShrinking {
			began := time.Now()
			if t.databaseSize() >= full {
				lastFull = began
			}
			if began.Sub(sweep) > expiryLimit {
				return errors.New("the expired mail has not left the database")
			}
			if err := probe.call(); err != nil {
				return err
			}
			probe.latencies = append(probe.latencies, time.Since(began))
		}
		return nil
	})
	cpu := t.rest() - before
	t.check(t.swept())
	t.record("sweep", t.waiting, 0, cpu, nil)
	for _, probe := range probes {
		t.record(probe.name, max(1, len(probe.latencies)), 0, 0, probe.latencies)
	}
}

// swept stops the relay, and fails unless little more than the probes' mail is left in its store.
func (t *trial) swept() error {
	if err := cmp.Or(t.ctx.Err(), t.stop()); err != nil {
		return err
	}
	db, err := sqldb.OpenSQLite(t.ctx, t.database(), sqldb.Options{})
	if err != nil {
		return err
	}
	if left := db.Used(); left > int64(t.waiting*t.size/100) {
		err = fmt.Errorf("%d bytes are still stored after the sweep", left)
	}
	return errors.Join(err, db.Close())
}
