package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

func TestHeadAndSharedTailMakeAValidFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := rapid.SliceOfN(rapid.Byte(), 0, 9).Draw(t, "prefix")
		size := rapid.SampledFrom([]int{9, 125, 126, 127, 65535, 65536}).Draw(t, "size")
		tail := bytes.Repeat([]byte("abcdefg"), size)[:size-len(prefix)]
		want := slices.Concat(prefix, tail)
		ws.Cipher(tail, Key, 0)
		data := append(AppendHead([]byte{}, ws.OpText, prefix, len(tail)), tail...)

		rest := bytes.NewBuffer(slices.Clone(data))
		header, err := ws.ReadHeader(rest)
		ws.Cipher(rest.Bytes(), header.Mask, 0)
		if err != nil || !header.Fin || header.Length != int64(size) || slices.Contains(header.Mask[:], 0) || !bytes.Equal(rest.Bytes(), want) {
			t.Fatalf("gobwas read %+v, %v", header, err)
		}
		for cut := range min(len(data), 20) {
			for _, part := range [][]byte{data[:cut], data[:len(data)-1-cut]} {
				if _, whole := CutFrame(part); whole {
					t.Fatalf("%d of %d bytes passed as a frame", len(part), len(data))
				}
			}
		}
		ours, whole := CutFrame(append(data, 0x81))
		if !whole || ours.Op != ws.OpText || ours.Size != len(data) || !bytes.Equal(ours.Unmask(), want) {
			t.Fatalf("CutFrame gave size %d of %d", ours.Size, len(data))
		}
	})
}

func TestEnvelopeKeepsItsStampAndShowsDamage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(MinEnvelope, 600).Draw(t, "size")
		envelope := Envelope(size, rapid.Bool().Draw(t, "escapes"))
		pattern := PatternOf(slices.Clone(envelope))
		stamp := Stamp{rapid.Uint32().Draw(t, "sender"), rapid.Uint32().Draw(t, "number"), time.Duration(rapid.Int64().Draw(t, "sent"))}
		stamp.Put(envelope[len(pattern.Before):])
		if len(envelope) != size || !json.Valid(envelope) {
			t.Fatalf("want %d bytes of JSON, got %s", size, envelope)
		}
		if got, intact := pattern.Find(fmt.Appendf(nil, "head %s tail", envelope)); !intact || got != stamp {
			t.Fatalf("found %v, %v; want %v", got, intact, stamp)
		}
		envelope[rapid.IntRange(0, size-1).Draw(t, "damage")] = '!'
		if _, intact := pattern.Find(envelope); intact {
			t.Fatalf("%s passed as intact", envelope)
		}
	})
}

func TestCutOperation(t *testing.T) {
	for text, want := range map[string][3]string{
		"PING\r\n":                        {},
		"MSG u.1 1 4\r\na\r\nb\r\n":       {"u.1", "", "a\r\nb"},
		"MSG u.1 1 $JS.ACK.1 2\r\nhi\r\n": {"u.1", "$JS.ACK.1", "hi"},
	} {
		for cut := range len(text) {
			if op, err := CutOperation([]byte(text[:cut])); op.Size != 0 || err != nil {
				t.Errorf("%q gave size %d, %v", text[:cut], op.Size, err)
			}
		}
		op, err := CutOperation([]byte(text + "PONG\r\n"))
		if got := [3]string{string(op.Subject), string(op.Reply), string(op.Payload)}; err != nil || op.Size != len(text) || got != want {
			t.Errorf("%q gave %q, size %d, %v", text, got, op.Size, err)
		}
	}
	if _, err := CutOperation([]byte("MSG u.1 1 -4\r\n")); err == nil {
		t.Error("a negative length passed")
	}
}

func FuzzParsersStayInBounds(f *testing.F) {
	f.Add([]byte("MSG u.1 1 2\r\nhi\r\n"))
	f.Add([]byte("\x81\xff\xff\xff\xff\xff\xff\xff\xff\xffmask"))
	pattern := PatternOf(Envelope(MinEnvelope, false))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, _ := CutFrame(data)
		op, _ := CutOperation(data)
		if _, intact := pattern.Find(data); intact && len(data) < MinEnvelope || frame.Size > len(data) || op.Size > len(data) {
			t.Fatal("parsed more than there is")
		}
	})
}
