package store

import (
	"errors"
	"reflect"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
)

func drawLetter(t *rapid.T) Letter {
	few := rapid.ByteMax(2)
	text := func(name string) []byte {
		return append([]byte(nil), rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, name)...)
	}
	return Letter{
		Sender: proto.ID{31: few.Draw(t, "sender")}, Payer: proto.ID{31: few.Draw(t, "payer")},
		Seq: Seq(rapid.Int64().Draw(t, "seq")), Expires: rapid.Int64().Draw(t, "expires"),
		Kind: Kind(rapid.ByteMax(byte(Inline)).Draw(t, "kind")), Hops: few.Draw(t, "hops"),
		ContentType: text("content type"), Envelope: text("envelope"), Size: rapid.Int64().Draw(t, "size"),
		Body: BodyID{15: few.Draw(t, "body")}, MessageID: uuid.UUID{15: few.Draw(t, "message id")},
	}
}

func TestLetterSurvivesEncodingAndNoPartOfItParses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawLetter(t)
		data := AppendLetter([]byte("before"), &want)[len("before"):]
		got := drawLetter(t)
		rest, err := ParseLetter(append(data, "after"...), &got)
		if err != nil || string(rest) != "after" || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, rest %q, error %v", got, rest, err)
		}
		for cut := range data {
			if _, err := ParseLetter(data[:cut], &got); !errors.Is(err, ErrDamaged) {
				t.Fatalf("cut at %d: %v", cut, err)
			}
		}
	})
}

func TestLaterFormatIsRefused(t *testing.T) {
	data := AppendLetter(nil, &Letter{Seq: 1})
	data[0]++
	if _, err := ParseLetter(data, new(Letter)); !errors.Is(err, ErrDamaged) {
		t.Fatal(err)
	}
}

func TestEncodingAllocatesNothing(t *testing.T) {
	letter := Letter{Payer: proto.ID{1}, Hops: 1, Envelope: proto.Text("hello")}
	buffer := make([]byte, 0, 256)
	if n := testing.AllocsPerRun(10, func() { _, _ = ParseLetter(AppendLetter(buffer, &letter), &letter) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func FuzzParseLetter(f *testing.F) {
	f.Add(AppendLetter(nil, &Letter{Seq: 1, Envelope: proto.Text("hello")}))
	f.Add(AppendLetter(nil, &Letter{Kind: Offer, Payer: proto.ID{1}, Body: BodyID{2}, MessageID: uuid.UUID{3}, Hops: 4}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Letter
		if _, err := ParseLetter(data, &first); err != nil {
			return
		}
		rest, err := ParseLetter(AppendLetter(nil, &first), &second)
		if err != nil || len(rest) != 0 || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v, error %v", first, second, err)
		}
	})
}
