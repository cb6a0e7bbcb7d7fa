package router

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// loneNode stands for a cluster, whose presence is as unreachable as its mail.
type loneNode struct {
	Remote
	mail *flakyMail

	mu      sync.Mutex
	present map[proto.ID]bool
	// others is what Locate finds, and asked whom the router has told of a change.
	others []Presence
	asked  []Node
}

func (n *loneNode) Ask(about Address, answered func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.asked = append(n.asked, about.Node)
	go answered()
}

func (n *loneNode) Locate(_ context.Context, inquiries []Inquiry) ([][]Presence, error) {
	if n.mail.down.Load() {
		return nil, store.ErrUnavailable
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, q := range inquiries {
		if q.Announce {
			n.present[q.User] = len(q.Logins) > 0
		}
	}
	return slices.Repeat([][]Presence{n.others}, len(inquiries)), nil
}

func (n *loneNode) has(id proto.ID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.present[id]
}

func startNode(t *testing.T) (*rig, *loneNode) {
	clock := newClock()
	db := openDB(t, clock)
	r := &rig{t: t, db: db, mail: &flakyMail{Mail: db}, clock: clock, began: clock.Now(), budget: loop.NewBudget(1 << 20)}
	node := &loneNode{mail: r.mail, present: map[proto.ID]bool{}}
	r.Router = New(Options{Mail: r.mail, Standings: db, Remote: node, Budget: r.budget, Clock: clock, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(r.close)
	return r, node
}

type brokenLink struct{}

func (brokenLink) Taken()     {}
func (brokenLink) Done(error) {}

// A node that loses its link stores what it has forwarded, so the letter comes both ways.
func TestALetterThatIsForwardedAndStoredArrivesOnce(t *testing.T) {
	for _, order := range []string{"forward confirm store", "store forward", "store write forward", "store confirm forward"} {
		t.Run(order, func(t *testing.T) {
			r, _ := startNode(t)
			p, from := r.online(newID()), newID()
			letter := store.Letter{
				Recipient: p.user.id, Sender: from, Payer: from, Seq: 1<<nodeBits | 7, Envelope: proto.Text("once"), Size: 4,
				Expires: r.clock.Now().Unix() + 3600,
			}
			r.quiesce()
			for step := range strings.FieldsSeq(order) {
				switch step {
				case "forward":
					r.Accept(&letter, brokenLink{}, r.clock.Now())
				case "store":
					if _, err := r.db.Commit(t.Context(), []store.Letter{letter}, nil); err != nil {
						t.Fatal(err)
					}
					r.Nudged(p.user.id)
				case "write":
					r.quiesce()
					p.read()
				case "confirm":
					p.drain()
				}
			}
			p.drain()
			if r.same(p.heard, "once"); r.waiting(p.user.id) != 0 {
				t.Fatal("the copy is still stored")
			}
		})
	}
}

// On a node, mail that goes to the store first empties the window, also of a page that is not yet written.
func TestAnOfferThatIsCutFromTheWindowComesAgain(t *testing.T) {
	r, _ := startNode(t)
	p, from := r.online(newID()), newSender()
	for _, meta := range []string{"one", "two"} {
		body := uuid.New()
		err := r.db.Reserve(t.Context(), store.Reservation{
			Body: body, Payer: from.Payer, Size: proto.MinFile, Allowance: 1 << 30, Until: r.clock.Now().Unix() + 3600,
		})
		file := NewFile(from, []byte("file"), store.Offer, body, proto.MinFile, proto.Text(meta), r.clock.Now())
		if err := errors.Join(err, r.Send(file, p.user.id)); err != nil {
			t.Fatal(err)
		}
		r.quiesce()
	}
	r.same(p.drain(), "one", "two")
	r.tell(from, p.user.id, "three")
	r.Nudged(p.user.id)
	r.same(p.drain(), "three")
}

func TestADepartureDuringAnOutageIsAnnouncedAfterIt(t *testing.T) {
	r, node := startNode(t)
	p := r.online(newID())
	r.mail.down.Store(true)
	p.Leave()
	if r.quiesce(); !node.has(p.user.id) {
		t.Fatal("the login was not announced")
	}
	r.mail.down.Store(false)
	r.clock.Advance(retryEvery)
	if r.quiesce(); node.has(p.user.id) {
		t.Fatal("the user still counts as present")
	}
}

func TestALoginDuringAnOutageIsToldToTheOlderSocketsNode(t *testing.T) {
	r, node := startNode(t)
	node.others = []Presence{{Node: 7, Logins: []int64{1}}}
	r.mail.down.Store(true)
	r.online(newID())
	r.mail.down.Store(false)
	r.Sweep(t.Context())
	r.quiesce()
	node.mu.Lock()
	defer node.mu.Unlock()
	if !slices.Equal(node.asked, []Node{7}) {
		t.Fatalf("asked %v", node.asked)
	}
}

func TestALateCopyOfThisNodesOwnLetterIsDropped(t *testing.T) {
	r, _ := startNode(t)
	id := newID()
	r.tell(newSender(), id, "once")
	r.quiesce()
	pages, err := r.db.Fetch(t.Context(), []store.Query{{Recipient: id, MaxBytes: maxWindow}})
	if err != nil {
		t.Fatal(err)
	}
	p := r.online(id)
	r.same(p.drain(), "once")
	if _, err := r.db.Commit(t.Context(), pages[0].Letters, nil); err != nil {
		t.Fatal(err)
	}
	r.Nudged(id)
	r.same(p.drain())
}

func TestLiveMailDoesNotOvertakeAMissedNudge(t *testing.T) {
	r, _ := startNode(t)
	p, from := r.online(newID()), newID()
	r.quiesce()
	letter := store.Letter{
		Recipient: p.user.id, Sender: from, Payer: from, Seq: 1<<nodeBits | 7, Envelope: proto.Text("one"), Size: 3,
		Expires: r.clock.Now().Unix() + 3600,
	}
	if _, err := r.db.Commit(t.Context(), []store.Letter{letter}, nil); err != nil {
		t.Fatal(err)
	}
	r.Doubt()
	letter.Seq, letter.Envelope = 2<<nodeBits|7, proto.Text("two")
	r.Accept(&letter, brokenLink{}, r.clock.Now())
	r.same(p.drain(), "one", "two")
}
