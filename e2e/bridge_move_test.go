package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// hearPromptly is hear, well before a dead socket would time out or a handover be given up.
func (p phone) hearPromptly(from proto.ID, envelopes ...string) {
	p.t.Helper()
	for _, want := range envelopes {
		if m, err := p.Next(12 * time.Second); err != nil || m.Envelope != want || m.SenderID != from.String() {
			p.t.Fatalf("want %q, got %.200s (%v)", want, m.Raw, err)
		}
	}
}

// beginFrame sends the start of a message, and returns the rest.
func (p phone) beginFrame(to proto.ID, envelope string) (rest []byte) {
	p.t.Helper()
	text := fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":"%s","envelope":"%s"}`, to, envelope)
	whole := ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(text)))
	_, err := p.NetConn().Write(whole[:20])
	must(p.t, err)
	return whole[20:]
}

// A phone that does not read answers no ping, so to its relay it is dead.
func TestMailLeavesADeadSocketForTheNewHome(t *testing.T) {
	t.Parallel()
	move := func(t *testing.T, old, home *site, midUpload bool, senders ...phone) {
		dead := old.resident()
		for _, from := range senders {
			from.tell(dead.ID, "to the dead socket")
		}
		if midUpload {
			dead.beginFrame(dead.ID, "never finished")
		}
		moved := home.admit(dead.Identity)
		for _, from := range senders {
			from.tell(dead.ID, "afterwards")
		}
		heard := map[string][]string{}
		for len(heard[senders[0].ID.String()]) < 2 || len(heard[senders[1].ID.String()]) < 2 {
			m, err := moved.Next(12 * time.Second)
			must(t, err)
			heard[m.SenderID] = append(heard[m.SenderID], m.Envelope)
		}
		for _, from := range senders {
			if got := heard[from.ID.String()]; !slices.Equal(got, []string{"to the dead socket", "afterwards"}) {
				t.Fatalf("got %q", got)
			}
		}
	}
	for name, midUpload := range map[string]bool{"idle": false, "in mid-upload": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, _ := linkedPair(t)
			move(t, a, b, midUpload, a.resident(), b.resident())
		})
	}
	t.Run("to a node that has just started", func(t *testing.T) {
		t.Parallel()
		linked, other, single, _ := clusterAndSingle(t, startBackEnd(t, servicetest.Redis(t)))
		from, dead := linked.resident(), single.resident()
		from.tell(dead.ID, "old")
		single.awaitMetrics(`wiltkey_bridge_messages_total{direction="in"} 1`)
		must(t, other.signal(syscall.SIGTERM))
		other.run()
		moved := other.admit(dead.Identity)
		from.tell(dead.ID, "new")
		moved.hear(from.ID, "old", "new")
	})
	t.Run("on a node without the link", func(t *testing.T) {
		t.Parallel()
		linked, other, single, _ := clusterAndSingle(t, startBackEnd(t, servicetest.Redis(t)))
		move(t, other, single, false, linked.resident(), single.resident())
	})
}

func TestDeadSocketIsFoundWithoutAHandover(t *testing.T) {
	t.Parallel()
	t.Run("the link was down", func(t *testing.T) {
		t.Parallel()
		a, b, cable := linkedPair(t)
		from, dead := a.resident(), a.resident()
		cable.cut()
		b.awaitLog("a bridge is down", 1)
		from.tell(dead.ID, "one")
		moved := b.admit(dead.Identity)
		moved.quiet()
		cable.mend()
		from.tell(dead.ID, "two")
		moved.hearPromptly(from.ID, "one", "two")
	})
	t.Run("it dies after the move", func(t *testing.T) {
		t.Parallel()
		a, b, _ := linkedPair(t)
		from, first := a.resident(), a.resident()
		second := first.alsoLogInAt(b)
		from.tell(first.ID, "one", "two")
		second.hearPromptly(from.ID, "one", "two")
	})
}

func TestSlowUploadAtTheOldHomeIsFinishedFirst(t *testing.T) {
	t.Parallel()
	a, b, _ := linkedPair(t)
	uploader, to := a.resident(), b.resident()
	long := strings.Repeat("x", 1000)
	rest := uploader.beginFrame(to.ID, long)
	must(t, b.admit(uploader.Identity).Send(to.ID, "from the new home", "text"))
	for piece := range slices.Chunk(rest, len(rest)/12) {
		time.Sleep(500 * time.Millisecond)
		_, err := uploader.NetConn().Write(piece)
		must(t, err)
	}
	uploader.quiet()
	to.hear(uploader.ID, long, "from the new home")
}

func TestSenderWhoMovesDoesNotOvertakeTheirOwnMail(t *testing.T) {
	t.Parallel()
	// The file is still crossing when its sender writes from elsewhere.
	move := func(old, home *site, to phone, slow *cable) {
		from := old.resident()
		slow.pause.Store(int64(30 * time.Millisecond))
		from.tell(to.ID, filestest.Envelope(2<<20), "behind the file")
		from.Close()
		home.admit(from.Identity).tell(to.ID, "from the new home")
		to.expect("FILE_OFFER")
		to.hear(from.ID, "behind the file", "from the new home")
	}
	t.Run("to the recipient's relay", func(t *testing.T) {
		t.Parallel()
		a, b, cable := linkedPair(t)
		move(a, b, b.resident(), cable)
	})
	t.Run("from a cluster to a third relay", func(t *testing.T) {
		t.Parallel()
		// One node has the link to the recipient's relay, and the other that to the sender's next.
		there, next, first := newSite(t), newSite(t), newCluster(t)
		second := first.list(there.key, next.key).sibling()
		second.run()
		cable := layCable(t, there.addr)
		there.list(first.key, next.key).run()
		first.list(there.key+"@"+cable.url, next.key).run()
		next.list(second.entry(), there.entry()).run()
		there.awaitLinks(2)
		next.awaitLinks(2)
		move(second, next, there.resident(), cable)
	})
}

func TestPhoneThatLeavesDuringItsHandoverLosesNothing(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(phone){"closed": func(p phone) { p.Close() }, "reset": phone.reset} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := threeSites(t)
			from, to := s[0].resident(), s[2].resident()
			from.tell(to.ID, "first") // this socket stays, dead, and so makes the handover last
			passing := s[1].admit(from.Identity)
			must(t, passing.Send(to.ID, "second", "text"))
			end(passing)
			s[2].admit(from.Identity).tell(to.ID, "third")
			to.hear(from.ID, "first", "second", "third")
		})
	}
}

func TestSecondSocketOnAnotherNodeWaitsForTheHandoverToo(t *testing.T) {
	t.Parallel()
	linked, other, single, _ := clusterAndSingle(t, startBackEnd(t, servicetest.Redis(t)))
	from, dead := other.resident(), single.resident()
	from.tell(dead.ID, "old")
	single.awaitMetrics(`wiltkey_bridge_messages_total{direction="in"} 1`)
	linked.admit(dead.Identity)
	linked.resident() // whose login is recorded behind that one
	second := other.admit(dead.Identity)
	from.tell(dead.ID, "new")
	second.hear(from.ID, "old", "new")
}

func TestTypingReachesAUserWhoseMailIsKeptBack(t *testing.T) {
	t.Parallel()
	a, b, _ := linkedPair(t)
	from := b.resident()
	for range 5 { // the status should come with the login, which is a matter of chance
		who := client.NewIdentity()
		to := b.admit(who)
		must(t, from.SendJSON(map[string]string{"type": "TYPING_STATUS", "recipient_id": who.ID.String(), "status": "typing"}))
		to.expect("PEER_TYPING_STATUS")
	}
	dead := a.resident()
	from.tell(dead.ID, "kept back")
	a.awaitMetrics(`wiltkey_bridge_messages_total{direction="in"} 1`)
	moved := b.admit(dead.Identity)
	from.tell(dead.ID, "so is this")
	must(t, from.SendJSON(map[string]string{"type": "TYPING_STATUS", "recipient_id": dead.ID.String(), "status": "typing"}))
	moved.expect("PEER_TYPING_STATUS")
	moved.hear(from.ID, "kept back", "so is this")
}
