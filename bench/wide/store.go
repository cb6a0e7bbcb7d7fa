//go:build linux

package wide

import (
	"cmp"
	"context"
	"errors"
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

// perStranger is how many letters wait for each of the users who crowd a store.
const perStranger = 10

// makeDatabase has the relay make its database, so that what is filled is the file that it will open.
func (t *trial) makeDatabase() error {
	t.start()
	t.stop()
	found, _ := filepath.Glob(filepath.Join(t.node.DataDir(), "*.db"))
	if err := cmp.Or(context.Cause(t.ctx), expect("the number of databases", len(found), 1)); err != nil {
		return err
	}
	t.database = found[0]
	return nil
}

// fill writes mail into the store of a relay that is not running, as if it had come at a given
// time. A recipient's letters come in runs, each with a sender and a commit of its own.
func (t *trial) fill(recipients []proto.ID, each, run int, at time.Time) error {
	if err := t.makeDatabase(); err != nil {
		return err
	}
	db, err := sqldb.OpenSQLite(t.ctx, t.database, sqldb.Options{Clock: clockwork.NewFakeClockAt(at)})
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
