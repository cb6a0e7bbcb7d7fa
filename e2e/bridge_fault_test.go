package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

func TestUnansweredBatchIsNotRepeatedToAUserWhoMoves(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name             string
		arrives, toThird bool
	}{
		{"it arrived, and they move to its sender", true, false},
		{"it arrived, and they move to a third relay", true, true},
		{"it was lost, and they move to its sender", false, false},
		{"it was lost, and they move to a third relay", false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			a, b, third := newSite(t), newSite(t), newSite(t)
			cable := layCable(t, b.addr)
			b.list(a.key, third.key).run()
			third.list(a.key, b.entry()).run()
			a.list(b.key+"@"+cable.url, third.entry()).run()
			for _, s := range []*site{a, b, third} {
				s.awaitLinks(2)
			}
			from, to := a.resident(), b.resident()

			inDoubt := cable.lastWords()
			if !c.arrives {
				cable.stallAt.Store(cable.sent.Load() + int64(len(inDoubt))/2)
			}
			from.tell(to.ID, inDoubt)
			servicetest.Eventually(t, "the batch is sent", cable.deaf.Load)
			if c.arrives {
				to.hear(from.ID, inDoubt)
			}
			to.leave()
			cable.cut()
			a.crash() // the doubt is on disk
			a.awaitLinks(3)

			home := map[bool]*site{false: a, true: third}[c.toThird]
			from, to = a.admit(from.Identity), home.admit(to.Identity)
			from.tell(to.ID, "later")
			to.hear(from.ID, "later")
			cable.mend()
			if !c.arrives {
				to.hear(from.ID, inDoubt)
			}
			a.awaitLinks(4)
			witness := b.resident()
			from.tell(witness.ID, "the receipt has been read")
			witness.hear(from.ID, "the receipt has been read")
			from.tell(to.ID, "last")
			to.hear(from.ID, "last")
		})
	}
}

func TestDeathInMidBatchRepeatsNothing(t *testing.T) {
	t.Parallel()
	postgres := servicetest.Postgres(t)
	a, b := newSite(t), newSite(t, postgres.Env()...)
	cable := layCable(t, b.addr)
	b.list(a.key).run()
	a.list(b.key + "@" + cable.url).run()
	a.awaitLinks(1)
	from, to := a.resident(), b.resident()
	from.tell(to.ID, "before")
	to.hear(from.ID, "before")
	a.awaitMetrics(`wiltkey_bridge_messages_total{direction="out"} 1`)
	db, err := pgconn.Connect(t.Context(), postgres.URL)
	must(t, err)
	defer db.Close(t.Context())

	// The relay gets no further than storing the batch: neither its receipt nor its answer comes out.
	must(t, db.Exec(t.Context(), `CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER unfinished BEFORE UPDATE ON wiltkey.receipts FOR EACH ROW
		WHEN (OLD.pending > NEW.pending) EXECUTE FUNCTION skip()`).Close())
	delivered := cable.lastWords()
	from.tell(to.ID, delivered)
	to.hear(from.ID, delivered)
	to.leave()
	b.newcomer().tell(client.NewIdentity().ID, "commits the confirmation")
	cable.cut()
	_ = b.signal(syscall.SIGKILL)
	must(t, db.Exec(t.Context(), `DROP TRIGGER unfinished ON wiltkey.receipts`).Close())

	b.run()
	cable.mend()
	from.tell(to.ID, "after")
	b.admit(to.Identity).hear(from.ID, "after")
}

func TestLatestLoginWinsOnANodeWithoutTheLink(t *testing.T) {
	t.Parallel()
	_, other, single, cable := clusterAndSingle(t, startBackEnd(t, servicetest.Redis(t)))
	from, who := single.resident(), other.resident()
	who.leave()
	cable.cut()
	single.awaitLog("a bridge is down", 1)
	single.admit(who.Identity).leave()
	who = other.admit(who.Identity)
	must(t, who.Send(who.ID, "no link", "text"))
	who.hearPromptly(who.ID, "no link")
	cable.mend()
	single.awaitLinks(2)
	must(t, from.Send(who.ID, "hello", "text"))
	who.hear(from.ID, "hello")
}

func TestBridgedClusterOutlivesRedis(t *testing.T) {
	t.Parallel()
	back := startBackEnd(t, servicetest.Redis(t))
	linked, other, single, cable := clusterAndSingle(t, back)
	outside, inside := single.resident(), other.resident()
	chat := func(envelopes ...string) {
		t.Helper()
		inside.tell(outside.ID, envelopes...)
		outside.hear(inside.ID, envelopes...)
		outside.tell(inside.ID, envelopes...)
		inside.hear(outside.ID, envelopes...)
		inside.quiet()
	}
	chat("before")

	// Redis goes with a letter in it that has crossed, and whose answer is lost.
	undeletable := cable.lastWords()
	inside.tell(outside.ID, undeletable)
	outside.hear(inside.ID, undeletable)
	back.redis.Stop()
	cable.cut()
	cable.mend()
	for _, node := range []*site{linked, other} {
		node.awaitHealth("degraded", "Redis")
	}
	chat("one", "two", "three")

	back.redis.Start()
	for _, node := range []*site{linked, other} {
		node.awaitHealth("ready", "")
	}
	chat("after")
	servicetest.Eventually(t, "Redis holds no mail", func() bool {
		return !strings.Contains(back.redis.Do("KEYS", "wk:mail1:*"), outside.ID.String())
	})
	outside.quiet()
}
