package wire

import (
	"bytes"
	"errors"
	"io"
	"math"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

func zeroMessages() []Message {
	return []Message{
		&Opening{}, &Number{}, &Signal{}, &Claims{}, &Handover{}, &Batch{}, &Verdicts{}, &Receipt{}, &Body{}, &Typing{}, &Notes{},
	}
}

func zeroLike(m Message) Message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message) }

// some draws a list that is nil when it is empty, as a parsed one is.
func some[T any](t *rapid.T, item *rapid.Generator[T]) []T {
	return append([]T(nil), rapid.SliceOfN(item, 0, 5).Draw(t, "list")...)
}

func drawMessage(t *rapid.T) Message {
	ids, tags, bodies := rapid.Make[proto.ID](), rapid.Make[store.Tag](), rapid.Make[store.BodyID]()
	times, numbers := rapid.Int64Range(0, math.MaxInt64>>8), rapid.Int64Min(0)
	seq := func(t *rapid.T) store.Seq { return store.Seq(numbers.Draw(t, "seq")) }
	typing := Typing{Statuses: some(t, rapid.Custom(func(t *rapid.T) Status {
		return Status{ids.Draw(t, "from"), ids.Draw(t, "to"), some(t, rapid.Byte())}
	}))}
	all := []Message{
		&Opening{Purpose: rapid.Make[Purpose]().Draw(t, "purpose")}, &Number{Value: times.Draw(t, "value")}, &Signal{},
		&Handover{Tags: some(t, tags)}, &Body{ID: bodies.Draw(t, "body")}, &typing,
		&Verdicts{Verdicts: some(t, rapid.SampledFrom([]Verdict{Stored, Later, Refused, Stranger, NoBody}))},
		&Claims{Latest: times.Draw(t, "latest"), Claims: some(t, rapid.Custom(func(t *rapid.T) Claim {
			return Claim{tags.Draw(t, "tag"), times.Draw(t, "version"), times.Draw(t, "stamp"), times.Draw(t, "block")}
		}))},
		&Receipt{Entries: some(t, rapid.Custom(func(t *rapid.T) Entry {
			return Entry{ids.Draw(t, "to"), seq(t), seq(t), rapid.Bool().Draw(t, "nuke")}
		}))},
		&Batch{some(t, rapid.Custom(func(t *rapid.T) Letter {
			l := Letter{
				Recipient: ids.Draw(t, "to"), Sender: ids.Draw(t, "from"), Seq: seq(t), Expires: times.Draw(t, "expires"),
				Hops: rapid.Byte().Draw(t, "hops"), Kind: store.Kind(rapid.IntRange(0, 5).Draw(t, "kind")),
				ContentType: some(t, rapid.Byte()), Envelope: some(t, rapid.Byte()),
			}
			if IsFile(l.Kind) {
				l.Body, l.Size = bodies.Draw(t, "body"), times.Draw(t, "size")
			}
			return l
		}))},
		&Notes{
			From: numbers.Draw(t, "from"), Waiting: some(t, ids), Claimed: Handover{Tags: some(t, tags)}, Typing: typing,
			News: rapid.Bool().Draw(t, "news"), Lost: rapid.Bool().Draw(t, "lost"), ErrandNode: 1, Errand: 2, Done: 3, ErrandPeer: 4,
			Wanted: Handover{Tags: some(t, tags)}, Senders: some(t, ids),
		},
	}
	return all[rapid.IntRange(0, len(all)-1).Draw(t, "message")]
}

func TestMessageArrivesWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := drawMessage(t)
		var stream bytes.Buffer
		if err := Write(&stream, sent); err != nil {
			t.Fatal(err)
		}
		body, got := bytes.Clone(stream.Bytes()[lengthSize:]), zeroLike(sent)
		if err := Read(&stream, got); err != nil || !reflect.DeepEqual(got, sent) || stream.Len() > 0 {
			t.Fatalf("got %+v (%v), want %+v", got, err, sent)
		}
		for cut := range body {
			if Parse(body[:cut], zeroLike(sent)) == nil {
				t.Fatalf("the first %d of %d bytes passed for a message", cut, len(body))
			}
		}
		if Parse(append(body, 0), zeroLike(sent)) == nil {
			t.Fatal("a byte too many passed")
		}
	})
}

func TestLimitsHold(t *testing.T) {
	for _, m := range zeroMessages() {
		if err := Read(bytes.NewReader([]byte{0, 0x60, 0, 1}), m); !errors.Is(err, ErrMalformed) {
			t.Errorf("%T waits for a body beyond its limit: %v", m, err)
		}
	}
	for _, m := range []Message{
		&Batch{make([]Letter, MaxLetters+1)}, &Number{Value: -1}, &Verdicts{Verdicts: []Verdict{NoBody + 1}},
		&Typing{Statuses: []Status{{Text: make([]byte, proto.MaxLabel+1)}}},
	} {
		if err := Write(io.Discard, m); !errors.Is(err, ErrMalformed) {
			t.Errorf("a %T beyond the limits was written: %v", m, err)
		}
	}
	fullest := &Receipt{Entries: make([]Entry, MaxLetters)}
	for i := range fullest.Entries {
		fullest.Entries[i] = Entry{Sent: math.MaxInt64, Got: math.MaxInt64}
	}
	if err := Write(io.Discard, fullest); err != nil {
		t.Errorf("the fullest receipt does not fit: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for i, m := range zeroMessages() {
		data, _ := Append(nil, m)
		f.Add(uint8(i), data)
	}
	data, _ := Append(nil, &Batch{[]Letter{{Envelope: proto.Text("hello")}, {Kind: store.Offer, Size: 1 << 20}}})
	f.Add(uint8(5), data)
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		all := zeroMessages()
		m := all[int(kind)%len(all)]
		if len(data) > m.limit() || Parse(data, m) != nil {
			return
		}
		written, err := Append(nil, m)
		if again := zeroLike(m); err != nil || len(written) > len(data) || Parse(written, again) != nil || !reflect.DeepEqual(m, again) {
			t.Fatalf("%+v does not survive being written (%v)", m, err)
		}
	})
}
