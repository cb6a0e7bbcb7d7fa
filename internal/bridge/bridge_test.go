package bridge

import (
	"bytes"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/sqldb"
)

var (
	noon  = time.Date(2030, 5, 1, 12, 0, 0, 0, time.UTC)
	quiet = slog.New(slog.DiscardHandler)
)

func TestOrderNeverCollidesOvertakesOrRunsAhead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const node = 1000
		now, queue, placed := noon, []store.Letter(nil), 0
		read := func(_ proto.ID, visit func(*store.Letter)) error { //nolint:unparam // the type is order's
			for i := range queue {
				visit(&queue[i])
			}
			return nil
		}
		o := newOrder(node, now, read)
		t.Repeat(map[string]func(*rapid.T){
			"relink": func(*rapid.T) { o = newOrder(node, now, read) },
			"wait": func(t *rapid.T) {
				now = now.Add(rapid.SampledFrom([]time.Duration{time.Microsecond, 2 * time.Second, time.Minute}).Draw(t, "time"))
				o.age(now)
			},
			"deliver": func(*rapid.T) { queue = queue[min(1, len(queue)):] },
			"arrive": func(t *rapid.T) {
				sender := proto.ID{rapid.ByteMax(2).Draw(t, "sender")}
				around := rapid.SampledFrom([]time.Time{noon, now, now.Add(time.Hour), time.Unix(0, 0)}).Draw(t, "around")
				seq, err := o.place(proto.ID{}, sender, around.UnixMicro()+rapid.Int64Range(-2, 2).Draw(t, "off"), now)
				at, by := router.SplitSeq(seq)
				if placed++; err != nil || seq <= 0 || by != node || at > now.UnixMicro()+int64(placed) {
					t.Fatalf("got %d at %d (%v)", at, now.UnixMicro(), err)
				}
				for _, l := range queue {
					if l.Seq == seq || l.Sender == sender && l.Seq > seq {
						t.Fatalf("%d came behind %d", seq, l.Seq)
					}
				}
				queue = append(queue, store.Letter{Sender: sender, Seq: seq})
			},
		})
	})
}

func TestOrderKeepsTheTimeOfAcceptance(t *testing.T) {
	o := newOrder(1000, noon, func(proto.ID, func(*store.Letter)) error { return nil })
	accepted := noon.Add(-time.Hour).UnixMicro()
	if seq, _ := o.place(proto.ID{1}, proto.ID{2}, accepted, noon); seq != router.SeqAt(accepted, 1000) {
		t.Fatalf("got %d", seq)
	}
}

// Three relays hear of each other's logins late and in any order, and must end up agreeing.
func TestRelaysAgreeOnTheLatestLogin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		user, now, latest := proto.ID{1}, noon, -1
		var listed []config.Peer
		for i := range 3 {
			listed = append(listed, config.Peer{Key: bytes.Repeat([]byte{byte(i)}, 32)})
		}
		var relays [3]*Bridge
		var homes [3]store.Home
		for i := range relays {
			relays[i] = New(Options{Peers: listed, Log: quiet})
			relays[i].self = listed[i].Key
			for j, p := range relays[i].peers {
				p.number = store.Peer(j + 1)
			}
		}
		version := int64(0)
		read := func(reader, maker int) {
			if h := homes[maker]; reader != maker && h.At(store.Here) {
				version++
				relays[reader].peers[maker].weigh(&homes[reader], &wire.Claim{Tag: h.Tag, Version: version, Stamp: h.Stamp})
			}
		}
		relay := rapid.IntRange(0, 2)
		t.Repeat(map[string]func(*rapid.T){
			"login": func(t *rapid.T) {
				now, latest = now.Add(rapid.SampledFrom([]time.Duration{time.Second, 20 * time.Hour}).Draw(t, "time")), relay.Draw(t, "at")
				homes[latest].Tag = tagOf(user)
				relays[latest].logins.latest.Add(tagOf(user), now.UnixMilli())
				claimLogin(&homes[latest], user, now)
			},
			"read": func(t *rapid.T) { read(relay.Draw(t, "reader"), relay.Draw(t, "maker")) },
		})
		if latest < 0 {
			return
		}
		for range 3 {
			for _, pair := range rapid.Permutation([]int{1, 2, 3, 5, 6, 7}).Draw(t, "readings") {
				read(pair/3, pair%3)
			}
		}
		for i, h := range homes {
			if want := store.Peer(latest + 1); i == latest && !h.At(store.Here) || i != latest && !h.At(want) {
				t.Fatalf("the latest login was at %d, and relay %d has %+v", latest, i, h)
			}
		}
	})
}

func TestRepeatedLoginTellsOnlyItsDay(t *testing.T) {
	var home store.Home
	claimLogin(&home, proto.ID{1}, noon)
	first := home
	if claimLogin(&home, proto.ID{1}, noon.Add(11*time.Hour)); home != first {
		t.Fatal("a login on the same day has changed the claim")
	}
	if claimLogin(&home, proto.ID{1}, noon.Add(20*time.Hour)); home.Stamp != noon.Add(12*time.Hour).UnixMilli() {
		t.Fatalf("the stamp is %v", time.UnixMilli(home.Stamp).UTC())
	}
}

func eachDatabase(t *testing.T, test func(*testing.T, *sqldb.DB, *clockwork.FakeClock)) {
	for _, engine := range []string{"SQLite", "Postgres"} {
		t.Run(engine, func(t *testing.T) {
			clock := clockwork.NewFakeClockAt(noon)
			open, where := sqldb.OpenSQLite, filepath.Join(t.TempDir(), "db")
			if engine == "Postgres" {
				open, where = sqldb.OpenPostgres, servicetest.Postgres(t).NewDatabase()
			}
			db, err := open(t.Context(), where, sqldb.Options{Clock: clock})
			filestest.Must(t, err)
			defer db.Close()
			filestest.Must(t, db.Ready(t.Context()))
			test(t, db, clock)
		})
	}
}

func TestStoredState(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db *sqldb.DB, clock *clockwork.FakeClock) {
		ctx, user := t.Context(), proto.ID{1}
		tags := []store.Tag{tagOf(user)}
		first, second := unlinked(t, db, clock)
		claim := func(p *peer) {
			filestest.Must(t, db.ChangeHomes(ctx, tags, func(_ int, h *store.Home) {
				p.weigh(h, &wire.Claim{Tag: tags[0], Version: 1, Stamp: noon.UnixMilli() + int64(p.number)})
			}))
		}
		claim(second)

		// A crash between noting a batch and its end has stored two letters of three. Each is delivered
		// in turn, the first before anyone has looked.
		_, turn, err := first.takeReceipt(ctx)
		filestest.Must(t, err)
		got := func(n int64) store.Seq { return router.SeqAt(noon.UnixMicro()+n, first.nodeNumber()) }
		entries := []wire.Entry{{Recipient: user, Sent: 1, Got: got(1)}, {Recipient: user, Sent: 2, Got: got(2)}, {Recipient: user, Sent: 3, Got: got(3)}}
		filestest.Must(t, first.setReceipt(ctx, turn, entries, true))
		expires := noon.Add(time.Hour).Unix()
		_, err = db.Commit(ctx, []store.Letter{{Recipient: user, Seq: got(1), Expires: expires}, {Recipient: user, Seq: got(2), Expires: expires}}, nil)
		filestest.Must(t, err)
		for _, e := range entries[:2] {
			_, err = first.Mail().Commit(ctx, nil, []store.Removal{{Recipient: user, Seqs: []store.Seq{e.Got}}})
			filestest.Must(t, err)
			if receipt, _, err := first.takeReceipt(ctx); err != nil || !slices.Equal(receipt.Entries, entries[:2]) {
				t.Errorf("the receipt is %+v (%v)", receipt, err)
			}
			if kept, err := db.Removals(ctx, first.number); err != nil || len(kept) > 0 {
				t.Errorf("delivered mail is remembered: %v (%v)", kept, err)
			}
		}
		if err := first.setReceipt(ctx, turn, entries, true); !errors.Is(err, errSuperseded) {
			t.Errorf("an old stream may still store: %v", err)
		}

		for _, step := range []struct {
			wait time.Duration
			left int64
		}{{claimLasts - time.Second, 1}, {time.Second, 0}} {
			clock.Advance(step.wait)
			homes, err := db.Homes(ctx, tags)
			filestest.Must(t, errors.Join(err, db.Sweep(ctx)))
			if count, _ := db.CountClaims(ctx, second.number); homes[0].Known() != (step.left == 1) || count != step.left {
				t.Errorf("after %v there are %d claims: %+v", clock.Since(noon), count, homes[0])
			}
		}
	})
}

func TestOnlyWhatAClientCouldSendIsTaken(t *testing.T) {
	for name, c := range map[string]struct {
		letter wire.Letter
		sound  bool
	}{
		"text":          {wire.Letter{Hops: 3, Envelope: proto.Text(`a \"b\" \u00e9`)}, true},
		"a fourth hop":  {wire.Letter{Hops: 4}, false},
		"a bare quote":  {wire.Letter{Hops: 1, Envelope: proto.Text(`","sender_id":"`)}, false},
		"a cut escape":  {wire.Letter{Hops: 1, Envelope: proto.Text(`\`)}, false},
		"bad UTF-8":     {wire.Letter{Hops: 1, Envelope: proto.Text("\xff")}, false},
		"a long label":  {wire.Letter{Hops: 1, ContentType: []byte(strings.Repeat("x", 65))}, false},
		"a file's size": {wire.Letter{Hops: 1, Envelope: proto.Text(strings.Repeat("x", proto.MinFile))}, false},
		"a long nuke":   {wire.Letter{Hops: 1, Kind: store.Nuke, Envelope: proto.Text(strings.Repeat("x", 64<<10+1))}, false},
		"no body":       {wire.Letter{Hops: 1, Kind: store.Offer}, false},
		"a new kind":    {wire.Letter{Hops: 1, Kind: 9}, false},
	} {
		if got := new(intake).sound(&c.letter); got != c.sound {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPeerIsListedByAnyOfItsAddresses(t *testing.T) {
	for given, want := range map[string]string{
		"https://relay.example":           "wss://relay.example/bridge",
		"http://relay.example:8090/":      "ws://relay.example:8090/bridge",
		"wss://relay.example/relay/ws":    "wss://relay.example/relay/bridge",
		"wss://relay.example/a/bridge/?x": "wss://relay.example/a/bridge?x",
	} {
		if got := linkURL(given); got != want {
			t.Errorf("%s: got %s", given, got)
		}
	}
}
