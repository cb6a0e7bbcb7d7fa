package cluster

import (
	"bytes"
	"testing"
	"time"

	"pgregory.net/rapid"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

// end is one side of a link whose channel loses batches.
type end struct {
	*link
	id       router.Node
	inFlight [][]byte // to this end
	// By session: the tickets that were put, and those that were admitted.
	put, got map[uint32][]uint64
}

func newEnd(id router.Node) *end {
	return &end{link: newLink(3-id, time.Time{}), id: id, put: map[uint32][]uint64{}, got: map[uint32][]uint64{}}
}

func (e *end) flush(to *end) {
	if batch := e.seal(e.id); len(batch) > 0 {
		to.inFlight = append(to.inFlight, batch)
	}
}

func (e *end) deliver(t *rapid.T) {
	h, records, err := parseHeader(e.inFlight[0])
	e.inFlight = e.inFlight[1:]
	for admitted := e.admit(h, time.Time{}, new(losses)); err == nil && admitted && len(records) > 0; {
		var r record
		records, err = r.parse(records)
		e.got[h.session] = append(e.got[h.session], r.ticket)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestLinkDeliversAPrefixOrBreaksAndComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ends := [2]*end{newEnd(1), newEnd(2)}
		for range rapid.IntRange(0, 100).Draw(t, "steps") {
			side := rapid.IntRange(0, 1).Draw(t, "side")
			switch e, step := ends[side], rapid.IntRange(0, 11).Draw(t, "step"); {
			case step < 3 && e.up:
				e.lastTicket++
				e.link.put(&record{kind: done, ticket: e.lastTicket})
				e.put[e.session] = append(e.put[e.session], e.lastTicket)
			case step < 6:
				e.beat()
				e.flush(ends[1-side])
			case step == 11:
				e.restart(e.session+1, time.Time{}, new(losses))
			case len(e.inFlight) == 0:
			case step == 10:
				e.inFlight = e.inFlight[1:]
			default:
				e.deliver(t)
			}
		}
		for range 4 {
			for side, e := range ends {
				e.beat()
				for e.flush(ends[1-side]); len(ends[1-side].inFlight) > 0; {
					ends[1-side].deliver(t)
				}
			}
		}
		for side, e := range ends {
			peer := ends[1-side]
			if !e.up || e.session != peer.session {
				t.Fatalf("up is %v in session %d, against %d", e.up, e.session, peer.session)
			}
			for session, got := range peer.got {
				for i, ticket := range got {
					if e.put[session][i] != ticket {
						t.Fatalf("session %d carried %v of %v", session, got, e.put[session])
					}
				}
			}
			if len(peer.got[e.session]) != len(e.put[e.session]) {
				t.Fatalf("the live session lost records unnoticed")
			}
		}
	})
}

func TestRecordsSurviveTheWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOfN(rapid.Byte(), 0, 80)
		sent := record{
			kind: kind(rapid.Uint8Max(uint8(kinds-1)).Draw(t, "kind")), ticket: rapid.Uint64().Draw(t, "ticket"),
			code: rapid.Uint8().Draw(t, "code"), user: proto.IDOf(text.Draw(t, "user")),
			letter: store.Letter{Seq: 7, ContentType: text.Draw(t, "type"), Envelope: text.Draw(t, "envelope")},
		}
		wire := sent.appendTo(nil)
		var got record
		if rest, err := got.parse(append(wire, 'x')); err != nil || string(rest) != "x" || !bytes.Equal(got.appendTo(nil), wire) {
			t.Fatalf("%+v came back as %+v (%v)", sent, got, err)
		}
		for cut := 1; cut < len(wire); cut++ {
			if _, err := got.parse(wire[:cut]); err == nil {
				t.Fatalf("%d of %d bytes passed for a record", cut, len(wire))
			}
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add((&record{kind: mail, ticket: 300, letter: store.Letter{Envelope: proto.Text("hello")}}).appendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second record
		if len(data) == 0 {
			return
		}
		if _, err := first.parse(data); err != nil {
			return
		}
		wire := first.appendTo(nil)
		if _, err := second.parse(wire); err != nil || !bytes.Equal(second.appendTo(nil), wire) {
			t.Fatalf("%+v came back as %+v (%v)", first, second, err)
		}
	})
}
