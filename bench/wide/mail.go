//go:build linux

package wide

import (
	"cmp"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto/client"
)

// live times deliveries to users who are online.
func live(t *trial) {
	t.start()
	share, envelope := max(1, t.group), t.envelope()
	users := identities(t.lanes * share)
	from, to, frames := t.online(identities(t.lanes)), t.listeners(users), t.mailFrames(users, envelope)
	t.measure(step{"deliver", t.lanes, t.each, share, t.size, true}, func(lane, _ int) error {
		err := from[lane].write(frames[lane])
		for _, p := range to[lane*share:][:share] {
			if err == nil {
				err = p.receive(1, envelope)
			}
		}
		return err
	})
}

// stored times mail to absent users, each message up to its receipt, and then their fetching it.
func stored(t *trial) {
	t.crowdStore(false)
	t.start()
	share := max(1, t.group)
	users := t.enrol(identities(t.lanes * share))
	from, frames := t.online(identities(t.lanes)), t.mailFrames(users, t.envelope())
	t.measure(step{"store", t.lanes, t.each, share, t.size, false}, func(lane, _ int) error {
		return cmp.Or(from[lane].write(frames[lane]), from[lane].Sync(patience), from[lane].silent())
	})
	t.fetch(users)
}

// scattered times mail of which every message has a recipient of its own, so that no two share a place
// in any index, and then a stop, which does the indexing that the store has put off.
func scattered(t *trial) {
	t.crowdStore(false)
	t.start()
	from, envelope := t.online(identities(t.lanes)), t.envelope()
	t.measure(step{"store", t.lanes, t.each, 1, t.size, false}, func(lane, _ int) error {
		message := fields{"type": "SEND_MESSAGE", "recipient_id": stage.InventID().String(), "envelope": envelope}
		return cmp.Or(from[lane].SendJSON(message), from[lane].Sync(patience), from[lane].silent())
	})
	t.measureStop("index+stop", t.lanes*t.each)
}

// backlog times logins that find mail waiting.
func backlog(t *trial) {
	users := identities(t.lanes)
	t.fillQueues(users)
	t.start()
	// A token is had without a confirmation, which leaves the mail where it is.
	t.fetch(t.enrol(users))
}

// fetch times a login and the delivery of all that waits for it, and then a stop, which does the part
// of the deleting that the store puts off until its next sweep.
func (t *trial) fetch(users []*client.Identity) {
	envelope := t.envelope()
	t.measure(step{"login+fetch", len(users), 1, t.each, t.size, true}, func(lane, _ int) error {
		p, err := t.join(users[lane])
		if err != nil {
			return err
		}
		p.listen(t.ctx)
		return p.receive(t.each, envelope)
	})
	t.measureStop("wipe+stop", len(users)*t.each)
}

func logins(t *trial) {
	t.start()
	users := identities(t.lanes)
	for _, name := range []string{"first", "returning"} {
		t.measure(step{name: name, lanes: t.lanes, each: 1}, func(lane, _ int) error {
			_, err := t.join(users[lane])
			return cmp.Or(err, expect("the token's length", len(users[lane].Token), 64))
		})
		t.hangUp()
	}
}

func typing(t *trial) {
	t.start()
	from, to := t.online(identities(t.lanes)), t.online(identities(t.lanes))
	t.measure(step{name: "deliver", lanes: t.lanes, each: t.each}, func(lane, _ int) error {
		if err := from[lane].SendJSON(fields{"type": "TYPING_STATUS", "recipient_id": to[lane].ID.String(), "status": "typing"}); err != nil {
			return err
		}
		got, err := to[lane].await("PEER_TYPING_STATUS")
		return cmp.Or(err, expect("the status", got.Status, "typing"))
	})
}

func pings(t *trial) {
	t.start()
	phones := t.online(identities(t.lanes))
	t.measure(step{name: "pong", lanes: t.lanes, each: t.each}, func(lane, _ int) error { return phones[lane].Sync(patience) })
}

func nuke(t *trial) {
	t.start()
	from, to, envelope := t.online(identities(t.lanes)), t.listeners(identities(t.lanes)), t.envelope()
	t.measure(step{"deliver", t.lanes, 1, 1, t.size, true}, func(lane, _ int) error {
		if err := from[lane].SendJSON(fields{"type": "NUKE_RECIPIENT", "recipient_id": to[lane].ID.String(), "nuke_envelope": envelope}); err != nil {
			return err
		}
		return to[lane].receive(1, envelope)
	})
	t.measure(step{name: "ack", lanes: t.lanes, each: 1}, func(lane, _ int) error {
		_, err := to[lane].ask(fields{"type": "ACK_NUKE"}, "STATUS")
		return err
	})
}
