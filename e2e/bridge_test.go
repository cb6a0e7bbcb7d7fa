package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// converse shows that each kind of traffic crosses from one phone to another.
func converse(from, to phone, home *site) {
	t := from.t
	t.Helper()
	file, history := filestest.Envelope(600<<10), strings.Repeat(`"é`, 200<<10)
	from.tell(to.ID, "first", `with "quotes" and é`, file, "behind the file")
	to.hear(from.ID, "first", `with "quotes" and é`)
	offer := to.expect("FILE_OFFER")
	to.hear(from.ID, "behind the file")
	if offer.Meta != filestest.Meta || offer.SenderID != from.ID.String() || home.fetch(200, to.downloadPath(offer)) != file {
		t.Fatalf("wrong file: %s", offer.Raw)
	}
	to.acknowledge(offer)
	from.tell(to.ID, history)
	to.hear(from.ID, history)

	must(t, from.SendJSON(map[string]string{"type": "TYPING_STATUS", "recipient_id": to.ID.String(), "status": "typing"}))
	if m := to.expect("PEER_TYPING_STATUS"); m.SenderID != from.ID.String() || m.Status != "typing" {
		t.Fatalf("wrong status: %s", m.Raw)
	}
}

func TestBridgedMeshCarriesEverything(t *testing.T) {
	t.Parallel()
	sites := threeSites(t)
	var phones []phone
	for _, s := range sites {
		phones = append(phones, s.resident())
	}
	for i, from := range phones {
		for j, to := range phones {
			if i != j {
				converse(from, to, sites[j])
			}
		}
	}
	long := strings.Repeat("x", 10<<10)
	must(t, phones[2].Broadcast([]proto.ID{phones[0].ID, phones[1].ID}, long, "group_message"))
	for i, p := range phones {
		if i != 2 {
			p.hear(phones[2].ID, long)
		}
		p.quiet()
	}
	for _, s := range sites {
		s.awaitEntries("files", 0)
	}
}

// roam has a user visit each relay in turn while all senders write, and shows that each sender's
// messages first arrive in order. A phone that leaves in mid-conversation may get some again.
func roam(t *testing.T, route []*site, senders []phone) {
	who, next := client.NewIdentity(), map[string]int{}
	p := route[0].admit(who)
	read := func() {
		m := p.expect("NEW_MESSAGE")
		n, _ := strconv.Atoi(m.Envelope)
		if want := next[m.SenderID]; n > want {
			t.Fatalf("at %s, got message %d before %d from sender %d", p.NetConn().RemoteAddr(), n, want,
				slices.IndexFunc(senders, func(s phone) bool { return s.ID.String() == m.SenderID }))
		}
		next[m.SenderID] = max(next[m.SenderID], n+1)
	}
	var stops []func() []string
	counts := make([]atomic.Int64, len(senders))
	for i, sender := range senders {
		stops = append(stops, sender.countedChatter(who.ID, &counts[i]))
	}
	for _, s := range route[1:] {
		// The user catches up at each relay, or unread mail would use up its hops.
		for i, sender := range senders {
			for goal := int(counts[i].Load()) + 5; next[sender.ID.String()] < goal; {
				read()
			}
		}
		p.hangUp()
		p = s.admit(who)
	}
	for i, stop := range stops {
		for sent := len(stop()); next[senders[i].ID.String()] < sent; {
			read()
		}
	}
}

func TestUserMovesBetweenRelaysInMidConversation(t *testing.T) {
	t.Parallel()
	s := threeSites(t)
	route := []*site{s[0], s[1], s[2], s[0], s[2], s[1], s[0], s[1], s[2]}
	roam(t, route, []phone{s[0].resident(), s[1].resident(), s[2].resident()})
}

func TestWaitingMailFollowsAUserAheadOfNewMail(t *testing.T) {
	t.Parallel()
	s := threeSites(t)
	for _, newHome := range []*site{s[2], s[0]} {
		sender, mover := s[0].resident(), s[1].resident()
		mover.leave()
		old := numbered(60, 40<<10)
		sender.tell(mover.ID, old...)
		sender.tell(mover.ID, filestest.Envelope(4<<20))
		s[1].awaitEntries("files", 1)
		s[0].awaitEntries("files", 0)

		mover = newHome.admit(mover.Identity)
		sender.tell(mover.ID, "new")
		mover.hear(sender.ID, old...)
		offer := mover.expect("FILE_OFFER")
		mover.hear(sender.ID, "new")
		if left := offer.ExpiresAt - time.Now().Unix(); left > 24*3600 || left < 24*3600-60 {
			t.Fatalf("the file is held for %d s", left)
		}
		mover.acknowledge(offer)
		mover.quiet()
		s[1].awaitEntries("files", 0)
	}
}

func TestMailFromBeforeTheBridgeCrosses(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]func() []string{
		"SQLite": func() []string { return nil },
		"Redis":  func() []string { return append(servicetest.Redis(t).Env(), "HIGH_RAM_THRESHOLD_PERCENT=100") },
	} {
		t.Log(name)
		a, b, who := newSite(t, settings()...), newSite(t), client.NewIdentity()
		a.run()
		a.fetch(404, "/bridge")
		sender := a.newcomer()
		sender.tell(who.ID, "one", "two")
		must(t, a.signal(syscall.SIGTERM))

		b.list(a.key).run()
		b.fetch(http.StatusUpgradeRequired, "/bridge")
		a.list(b.entry()).run()
		b.awaitLinks(1)
		b.admit(who).hear(sender.ID, "one", "two")
		must(t, a.signal(syscall.SIGTERM))
		must(t, b.signal(syscall.SIGTERM))
	}
}

func TestLostAnswerRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, dies := range []string{"the link", "the receiver", "the sender"} {
		t.Run(dies, func(t *testing.T) {
			t.Parallel()
			a, b, cable := linkedPair(t)
			from, to := a.resident(), b.resident()
			from.tell(to.ID, "before")
			to.hear(from.ID, "before")

			unanswered := cable.lastWords()
			from.tell(to.ID, unanswered)
			to.hear(from.ID, unanswered)
			to.leave()
			b.newcomer().tell(client.NewIdentity().ID, "commits the confirmation")
			from.tell(to.ID, "waiting")
			cable.cut()
			switch dies {
			case "the receiver":
				b.crash()
			case "the sender":
				a.crash()
			}
			cable.mend()
			to = b.admit(to.Identity)
			a.admit(from.Identity).tell(to.ID, "after")
			to.hear(from.ID, "waiting", "after")
			to.quiet()
		})
	}
}

func TestConversationOutlastsAFlakyLink(t *testing.T) {
	t.Parallel()
	a, b, cable := linkedPair(t)
	here, there := a.resident(), b.resident()
	senders := []phone{b.resident(), a.resident()}
	stops := []func() []string{senders[0].chatter(here.ID), senders[1].chatter(there.ID)}
	heard := 0
	for round := range 8 {
		for range 5 {
			here.hear(senders[0].ID, fmt.Sprint(heard))
			there.hear(senders[1].ID, fmt.Sprint(heard))
			heard++
		}
		a.awaitLinks(round + 1)
		// Every other time, one direction fails first.
		cable.deaf.Store(round%2 == 0)
		cutAt := cable.sent.Load() + int64(100*round+1)
		for tries := 0; cable.sent.Load() < cutAt && tries < 100; tries++ {
			time.Sleep(time.Millisecond)
		}
		cable.cut()
		cable.mend()
	}
	for i, to := range []phone{here, there} {
		sent := stops[i]()
		senders[i].quiet() // nothing was refused
		to.hear(senders[i].ID, sent[heard:]...)
		to.quiet()
	}
}

func TestFileSurvivesACutLinkAndAKilledPeer(t *testing.T) {
	t.Parallel()
	a, b, cable := linkedPair(t, "WK_PLUS=everyone")
	from, to, file := a.resident(), b.resident(), filestest.Envelope(45<<20)
	stall := func() {
		cable.mend()
		cable.stallAt.Store(cable.sent.Load() + 8<<20)
	}
	midFile := func() {
		servicetest.Eventually(t, "the file is under way", func() bool { return cable.sent.Load() >= cable.stallAt.Load() })
	}
	stall()
	from.tell(to.ID, "before", file, "behind")
	to.hear(from.ID, "before")
	midFile()
	to.leave()
	cable.cut()
	b.awaitEntries("spool", 0)
	stall()
	midFile()
	b.awaitEntries("spool", 1)
	b.crash()
	cable.mend()

	to = b.admit(to.Identity)
	offer := to.expect("FILE_OFFER")
	to.hear(from.ID, "behind")
	if b.fetch(200, to.downloadPath(offer)) != file {
		t.Fatal("wrong bytes")
	}
	to.acknowledge(offer)
	to.quiet()
	for _, s := range []*site{a, b} {
		s.awaitEntries("files", 0)
		s.awaitEntries("spool", 0)
		if used := s.memory("RssAnon"); used > 40<<20 {
			t.Errorf("a relay holds %d MB", used>>20)
		}
	}
}

func TestGroupFileCrossesOnce(t *testing.T) {
	t.Parallel()
	a, b, cable := linkedPair(t)
	from, members := a.resident(), []phone{b.resident(), b.resident(), b.resident()}
	before := cable.sent.Load()
	must(t, from.Broadcast([]proto.ID{members[0].ID, members[1].ID, members[2].ID}, filestest.Envelope(2<<20), "image"))
	var offers []client.Incoming
	for _, m := range members {
		offers = append(offers, m.expect("FILE_OFFER"))
	}
	b.awaitEntries("files", 1)
	a.awaitEntries("files", 0)
	if crossed := cable.sent.Load() - before; crossed > 3<<20 {
		t.Fatalf("%d bytes have crossed", crossed)
	}
	for i, m := range members {
		m.acknowledge(offers[i])
	}
	b.awaitEntries("files", 0)
}

func TestOnlyRelaysThatListEachOtherAreLinked(t *testing.T) {
	t.Parallel()
	home, friend, stranger, impostor := newSite(t), newSite(t), newSite(t), newSite(t)
	impostor.list(home.key).run()
	home.list(friend.key + "@" + impostor.url).run()
	stranger.list(home.entry()).run()
	home.awaitLog("the other side's key is not the listed one", 1)
	stranger.awaitLog("the other side does not list this relay's key", 1)

	// Callers who say nothing do not keep a peer out.
	for range 100 {
		conn, _, _, err := ws.Dial(t.Context(), "ws://"+home.addr+"/bridge")
		must(t, err)
		defer conn.Close()
	}
	to := home.resident()
	stranger.resident().tell(to.ID, "from a stranger")
	impostor.resident().tell(to.ID, "from an impostor")
	friend.list(home.entry()).run()
	from := friend.resident()
	from.tell(to.ID, "from a friend")
	to.hear(from.ID, "from a friend")
	to.quiet()
	if strings.Contains(stranger.log.String()+impostor.log.String(), "a bridge is up") {
		t.Fatal("a link came up")
	}
}

func TestBridgeRunsThroughAProxyUnderASubPath(t *testing.T) {
	eachProxy(t, func(t *testing.T, program string) {
		a, b := newSite(t), newSite(t)
		b.list(a.key).run()
		proxy := startProxy(t, program, b.addr, proxyKinds[program].subPath...)
		a.env = append(a.env, "SSL_CERT_FILE="+proxy.file("fullchain.pem"))
		a.list(b.key + "@" + proxy.url + "/relay/").run()
		a.awaitLinks(1)
		here, there := a.resident(), b.resident()
		converse(here, there, b)
		converse(there, here, a)
	})
}

func TestNukeBlockLivesAtTheHome(t *testing.T) {
	t.Parallel()
	s := threeSites(t)
	senders := []phone{s[0].resident(), s[1].resident(), s[2].resident()}
	for _, home := range []*site{s[1], s[2], s[0]} { // where the user is when the nuke reaches them
		target := s[1].resident()
		target.leave()
		senders[0].tell(target.ID, "earlier")
		must(t, senders[0].SendJSON(map[string]string{"type": "NUKE_RECIPIENT", "recipient_id": target.ID.String(), "nuke_envelope": "boom"}))
		senders[0].settle()
		target = home.admit(target.Identity)
		target.hear(senders[0].ID, "earlier")
		if m := target.expect("NEW_MESSAGE"); m.ContentType != "nuke" || m.Envelope != "boom" {
			t.Fatalf("want the nuke, got %s", m.Raw)
		}
		home.resident() // by whose handover the peers have read all claims
		for i, p := range senders {
			if !p.refusedBy(target.ID, "while blocked") {
				t.Fatalf("relay %d has taken mail for a blocked user", i)
			}
		}
		must(t, target.SendJSON(map[string]string{"type": "ACK_NUKE"}))
		target.expect("STATUS")
		for _, p := range senders {
			servicetest.Eventually(t, "the block is lifted", func() bool { return !p.refusedBy(target.ID, "afterwards") })
			target.hear(p.ID, "afterwards")
		}
		target.quiet()
	}
}

func TestRefusedMailStallsNothingAndKeepsItsOrder(t *testing.T) {
	t.Parallel()
	a, b, cable := linkedPair(t)
	flooder, friend, barred := a.resident(), a.resident(), a.resident()
	full, other := b.resident(), b.resident()
	full.leave()
	b.operate("block", barred.ID.String())

	// A share takes 64 MB. A small message would fit where the one before it does not.
	mail := numbered(130, 480<<10)
	for i, large := range numbered(20, 200<<10) {
		mail = append(mail, large, fmt.Sprint("small ", i))
	}
	for part := range slices.Chunk(mail, 20) {
		flooder.tell(full.ID, part...)
		flooder.tell(other.ID, "goes on")
		other.hear(flooder.ID, "goes on")
	}
	servicetest.Eventually(t, "refused mail is offered again", func() bool { return cable.sent.Load() > 65<<20 })
	barred.tell(other.ID, "barred")
	friend.tell(full.ID, "from a friend")
	friend.tell(other.ID, "last")
	other.hear(friend.ID, "last")
	other.quiet()

	full = b.admit(full.Identity)
	heard := map[string][]string{}
	for range len(mail) + 1 {
		m := full.expect("NEW_MESSAGE")
		heard[m.SenderID] = append(heard[m.SenderID], m.Envelope)
	}
	if !slices.Equal(heard[flooder.ID.String()], mail) || len(heard[friend.ID.String()]) != 1 {
		t.Fatal("the mail is out of order")
	}
	full.quiet()
}

func TestBridgeEnrolsNobody(t *testing.T) {
	t.Parallel()
	open, closed := newSite(t), newSite(t, "WK_ENROLMENT=closed")
	closed.list(open.key).run()
	open.list(closed.entry()).run()
	open.awaitLinks(1)
	member := client.NewIdentity()
	closed.operate("allow", member.ID.String())
	inside, outside := closed.admit(member), open.resident()
	outside.tell(member.ID, "hello")
	inside.hear(outside.ID, "hello")
	closed.keepsOut(&client.Identity{Key: outside.Key, ID: outside.ID})

	for status, to := range map[int]*client.Identity{202: outside.Identity, 423: client.NewIdentity()} {
		closed.postMail(status, to.ID, "by post", "voucher", voucherFor(proto.ID{1}, to, time.Now().Unix()+600))
	}
	outside.hear(proto.ID{1}, "by post")
}

func TestHomeWakesItsUserForBridgedMail(t *testing.T) {
	t.Parallel()
	a, google := newSite(t), startWithGoogle(t)
	must(t, google.signal(syscall.SIGTERM))
	b := siteOf(google.server)
	b.list(a.key).run()
	a.list(b.entry()).run()
	who := google.sleeper("token")
	a.resident().tell(who.ID, "wake up")
	google.awaitPushes(1)
	now := time.Now().Unix()
	poll := fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s", who.ID, who.Pubkey(), now, who.Sign(proto.QueueStatusText(who.ID.String(), now)))
	if answer := b.fetch(200, poll, "X-Device-Token", who.Token); !strings.Contains(answer, `"has_payload":true`) {
		t.Fatalf("got %s", answer)
	}
}

func TestFormerHomeWakesNobody(t *testing.T) {
	t.Parallel()
	home, google := newSite(t), startWithGoogle(t)
	must(t, google.signal(syscall.SIGTERM))
	former := siteOf(google.server)
	former.list(home.key).run()
	home.list(former.entry()).run()
	home.awaitLinks(1)
	mover, stayer, from := google.sleeper("mover"), google.sleeper("stayer"), former.resident()
	moved := home.admit(mover)
	moved.quiet()
	from.tell(mover.ID, "forwarded")
	moved.hear(from.ID, "forwarded")
	from.tell(stayer.ID, "kept")
	must(t, former.signal(syscall.SIGTERM)) // which sends the pushes that are left
	if pushes := google.google.Pushes(); len(pushes) != 1 || pushes[0].Token != "stayer" {
		t.Fatalf("got %+v", pushes)
	}
}

func TestLatestLoginWinsWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	for _, ahead := range []time.Duration{0, 3 * time.Hour, -3 * time.Hour} {
		t.Run(ahead.String(), func(t *testing.T) {
			t.Parallel()
			a, b, skewed := newSite(t), newSite(t), &filestest.Clock{Clock: clockwork.NewRealClock()}
			skewed.Skip(ahead)
			cable := layCable(t, b.addr)
			b.list(a.key).runInside(clockwork.NewRealClock())
			a.list(b.key + "@" + cable.url).runInside(skewed)
			a.awaitLinks(1)
			fromA, fromB := a.resident(), b.resident()
			for links, visits := range [][2]*site{{a, b}, {b, a}} {
				home, away := visits[0], visits[1]
				who := home.resident()
				who.leave()
				cable.cut()
				a.awaitLog("a bridge is down", links+1)
				away.admit(who.Identity).leave()
				who = home.admit(who.Identity)
				who.leave()
				cable.mend()
				a.awaitLinks(links + 2)
				a.resident()
				b.resident()

				// The user sends from either relay, and so is one sender with two clocks.
				writer := away.resident()
				writer.tell(who.ID, "one", filestest.Envelope(600<<10))
				home.awaitEntries("files", 1)
				away.awaitEntries("files", 0)
				home.admit(writer.Identity).tell(who.ID, "two")
				who = home.admit(who.Identity)
				who.hear(writer.ID, "one")
				offer := who.expect("FILE_OFFER")
				who.hear(writer.ID, "two")
				homeNow := map[*site]time.Time{a: skewed.Now(), b: time.Now()}[home]
				if left := offer.ExpiresAt - homeNow.Unix(); left > 24*3600+1 || left < 24*3600-60 {
					t.Fatalf("the file is held for %d s", left)
				}
				who.acknowledge(offer)
				home.awaitEntries("files", 0)
			}
			converse(fromA, fromB, b)
		})
	}
}

func TestUserWhoIsOnlineHereIsServedHere(t *testing.T) {
	t.Parallel()
	a, b, _ := linkedPair(t)
	from, first := a.resident(), a.resident()
	second := first.alsoLogInAt(b)
	from.tell(first.ID, "here")
	first.hear(from.ID, "here")
	first.leave()
	from.tell(first.ID, "there")
	second.hear(from.ID, "there")
}

func TestMailFollowsAlongAChainForThreeHops(t *testing.T) {
	t.Parallel()
	chain := []*site{newSite(t), newSite(t), newSite(t), newSite(t), newSite(t)}
	for i, s := range chain {
		var peers []string
		if i > 0 {
			peers = append(peers, chain[i-1].entry())
		}
		if i < len(chain)-1 {
			peers = append(peers, chain[i+1].key)
		}
		s.list(peers...).run()
		s.awaitLinks(min(i, 1))
	}
	who := client.NewIdentity()
	for _, s := range chain[1:] {
		p := s.admit(who)
		p.quiet()
		p.leave()
	}
	far, near := chain[0].resident(), chain[1].resident()
	far.tell(who.ID, filestest.Envelope(600<<10))
	chain[3].awaitEntries("files", 1)
	near.tell(who.ID, "three hops")
	p := chain[4].admit(who)
	p.hear(near.ID, "three hops")
	p.quiet()
	chain[3].admit(who).expect("FILE_OFFER")
}

func TestBridgeToACluster(t *testing.T) {
	t.Parallel()
	// As behind a load balancer, the link lands on whichever node is up.
	first, second, single, cable := clusterAndSingle(t, startBackEnd(t, servicetest.Redis(t)))

	outside, onFirst, onSecond := single.resident(), first.resident(), second.resident()
	onFirst.tell(outside.ID, "ready")
	outside.hear(onFirst.ID, "ready")
	converse(outside, onSecond, second)
	converse(onSecond, outside, single)
	roam(t, []*site{single, second, single, first, second, single, second}, []phone{outside, onFirst, onSecond})

	stop := onSecond.chatter(outside.ID)
	outside.hear(onSecond.ID, "0", "1", "2")
	cable.moveTo(second.addr)
	_ = first.signal(syscall.SIGKILL)
	second.awaitLinks(1)
	outside.hear(onSecond.ID, stop()[3:]...)
	converse(outside, onSecond, second)
	outside.quiet()
}

func TestOneNodeSendsWhenAllAreLinked(t *testing.T) {
	t.Parallel()
	single, first := newSite(t), newCluster(t)
	single.list(first.key).run()
	second := first.list(single.entry()).sibling()
	for _, node := range []*site{first, second} {
		node.run()
		node.awaitLinks(1)
	}
	outside, mail := single.resident(), numbered(150, 100)
	for _, node := range []*site{first, second} {
		inside := node.resident()
		inside.tell(outside.ID, mail...)
		outside.hear(inside.ID, mail...)
		converse(outside, inside, node)
	}
	outside.quiet()
}

func TestBridgeBetweenTwoClusters(t *testing.T) {
	t.Parallel()
	east, west := newCluster(t), newCluster(t)
	nodes := []*site{east.list(west.key), east.sibling(), west.list(east.entry()), west.sibling()}
	for _, node := range nodes {
		node.run()
	}
	var phones []phone
	for i, node := range nodes {
		if i != 1 { // which nobody dials
			node.awaitLinks(1)
		}
		phones = append(phones, node.resident())
	}
	converse(phones[1], phones[3], nodes[3])
	converse(phones[2], phones[1], nodes[1])
	roam(t, []*site{nodes[1], nodes[3], nodes[0], nodes[2], nodes[1], nodes[2]}, phones)
}

func TestPeersCopeWithARelayRestoredFromABackup(t *testing.T) {
	t.Parallel()
	a, b, cable := linkedPair(t)
	from, absent := a.resident(), b.resident()
	absent.leave()
	backup := filepath.Join(t.TempDir(), "backup")
	b.operate("backup", backup)
	cable.cut()
	must(t, b.signal(syscall.SIGTERM))
	must(t, os.RemoveAll(b.dataDir))
	b.operate("restore", backup)
	b.run()

	// By the time that the link is back, the relay has made more claims than the peer had read.
	newcomers := []phone{b.resident(), b.resident(), b.resident()}
	cable.mend()
	for _, to := range newcomers {
		from.tell(to.ID, "hello")
		to.hear(from.ID, "hello")
		to.tell(from.ID, "hello yourself")
		from.hear(to.ID, "hello yourself")
	}

	// Mail must be at the home before its recipient logs in, or no push would call them.
	from.tell(absent.ID, filestest.Envelope(600<<10))
	b.awaitMetrics(`wiltkey_bridge_messages_total{direction="in"} 4`)
	b.admit(absent.Identity).expect("FILE_OFFER")
}

func TestPeersWaitingMailIsLimitedAndStopsNoOther(t *testing.T) {
	t.Parallel()
	a, b, _ := linkedPair(t)
	// Their ids begin alike, so their mail counts against one total of 256 MB. Each gets 56 MB.
	var senders, absent []phone
	mail := numbered(120, 480<<10)
	for len(absent) < 5 {
		if who := client.NewIdentity(); who.ID[0]%8 == 0 {
			b.awaitMetrics(fmt.Sprintf(`wiltkey_bridge_messages_total{direction="in"} %d`, len(absent)*len(mail)))
			from, to := a.resident(), b.admit(who)
			to.leave()
			for part := range slices.Chunk(mail, 20) {
				from.tell(to.ID, part...)
			}
			senders, absent = append(senders, from), append(absent, to)
		}
	}
	servicetest.Eventually(t, "the total is full", func() bool {
		return !strings.Contains(b.askAdmin("/metrics"), `wiltkey_bridge_refusals_total{reason="deferred"} 0`)
	})
	local, online := b.resident(), b.resident()
	senders[0].tell(online.ID, "flows")
	online.hear(senders[0].ID, "flows")
	local.tell(absent[0].ID, "from next door")
	local.quiet()

	for i, to := range absent[1:] {
		b.admit(to.Identity).hear(senders[1+i].ID, mail...)
	}
}
