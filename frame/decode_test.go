package frame

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
	"unsafe"

	"github.com/gobwas/ws"
	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

const testLimit = 1 << 17

func masked(op ws.OpCode, fin bool, payload string) string {
	return string(ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(op, fin, []byte(payload)), [4]byte{0x37, 0xfa, 0x21, 0x9d})))
}

func record(kind Kind, code Code, payload string) string {
	return fmt.Sprintf("%d %d %s", kind, code, payload)
}

// decode feeds wire to a decoder in pieces of size, and records whole messages and control frames.
func decode(t rapid.TB, wire string, size int) (records []string, mid bool, err error) {
	var d Decoder
	var message []byte
	for piece := range slices.Chunk([]byte(wire), size) {
		for in := piece; len(in) > 0; {
			ev, n, err := d.Next(in, testLimit)
			if err != nil {
				return records, false, err
			}
			switch in = in[n:]; ev.Kind {
			case None:
				if len(in) > 0 {
					t.Fatalf("no event, but %d bytes are left", len(in))
				}
			case Text:
				if ev.First != (message == nil) || !ev.Last && !d.MidMessage() {
					t.Fatalf("got %+v after %q", ev, message)
				}
				if message = append(message, ev.Payload...); ev.Last {
					if !utf8.Valid(message) {
						t.Fatalf("%q passed as text", message)
					}
					records, message = append(records, record(Text, 0, string(message))), nil
				}
			default:
				records = append(records, record(ev.Kind, ev.Code, string(ev.Payload)))
			}
		}
		clear(piece)
	}
	return records, d.MidMessage(), nil
}

func TestDecodesAnyFragmentationAtAnyCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var wire string
		var want []string
		for range rapid.IntRange(1, 3).Draw(t, "messages") {
			padding := rapid.SampledFrom([]int{0, 0, 0, 40, 125, 126, 300, 1 << 16}).Draw(t, "padding")
			message := strings.Repeat("x", padding) + rapid.String().Draw(t, "text")
			rest, op := message, ws.OpText
			for range rapid.IntRange(0, 3).Draw(t, "fragments") {
				at := rapid.IntRange(0, len(rest)).Draw(t, "at")
				ping := string(rapid.SliceOfN(rapid.Byte(), 0, 125).Draw(t, "ping"))
				wire += masked(op, false, rest[:at]) + masked(ws.OpPing, true, ping) + masked(ws.OpPong, true, "")
				want = append(want, record(Ping, 0, ping), record(Pong, 0, ""))
				rest, op = rest[at:], ws.OpContinuation
			}
			wire += masked(op, true, rest)
			want = append(want, record(Text, 0, message))
		}
		wire += masked(ws.OpClose, true, "\x03\xe9bye") + masked(ws.OpClose, true, "")
		want = append(want, record(Close, GoingAway, "bye"), record(Close, NoStatus, ""))
		for _, size := range []int{1, rapid.IntRange(2, 200).Draw(t, "size"), len(wire)} {
			if got, mid, err := decode(t, wire, size); err != nil || mid || !slices.Equal(got, want) {
				t.Fatalf("in pieces of %d: got %.80q, %v, %v; want %.80q", size, got, mid, err, want)
			}
		}
	})
}

var violations = []struct {
	wire string
	want error
}{
	{"\xc1\x80", ErrReservedBits},
	{"\x83\x80", ErrReservedOpcode},
	{"\x8b\x80", ErrReservedOpcode},
	{"\x81\x00", ErrUnmasked},
	{"\x81\xfe\x00\x7dmask", ErrBadLength},
	{"\x81\xff\x00\x00\x00\x00\x00\x00\xff\xffmask", ErrBadLength},
	{"\x81\xff\x80\x00\x00\x00\x00\x00\x00\x00mask", ErrBadLength},
	{"\x81\xff\x00\x00\x00\x00\x00\x02\x00\x01mask", ErrTooBig},
	{masked(ws.OpText, false, "ab") + "\x80\xff\x00\x00\x00\x00\x00\x01\xff\xffmask", ErrTooBig},
	{masked(ws.OpText, false, "ab") + "\x80\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask", ErrTooBig},
	{masked(ws.OpPing, false, ""), ErrBadControl},
	{masked(ws.OpPing, true, strings.Repeat("x", 126)), ErrBadControl},
	{masked(ws.OpContinuation, true, ""), ErrStrayFragment},
	{masked(ws.OpText, false, "") + masked(ws.OpText, true, ""), ErrUnfinished},
	{masked(ws.OpBinary, true, "x"), ErrBinary},
	{masked(ws.OpText, true, "\xc3"), ErrBadUTF8},
	{masked(ws.OpText, false, "\xf4\x90"), ErrBadUTF8},
	{masked(ws.OpText, false, "\xc3") + masked(ws.OpContinuation, false, "a"), ErrBadUTF8},
	{masked(ws.OpText, false, "\xc3") + masked(ws.OpContinuation, true, ""), ErrBadUTF8},
	{masked(ws.OpText, true, strings.Repeat("x", 30)+"\xff"+strings.Repeat("x", 30)), ErrBadUTF8},
	{masked(ws.OpClose, true, "\x03"), ErrBadClose},
	{masked(ws.OpClose, true, "\x03\xed"), ErrBadClose},
	{masked(ws.OpClose, true, "\x13\x88"), ErrBadClose},
	{masked(ws.OpClose, true, "\x03\xe8\xff"), ErrBadUTF8},
}

func TestViolations(t *testing.T) {
	for _, c := range violations {
		for size := 1; size <= len(c.wire); size++ {
			if _, _, err := decode(t, c.wire, size); !errors.Is(err, c.want) {
				t.Fatalf("%q in pieces of %d: got %v, want %v", c.wire, size, err, c.want)
			}
		}
	}
}

func FuzzDecoder(f *testing.F) {
	for _, c := range violations {
		f.Add(masked(ws.OpText, true, "é")+c.wire, uint8(0))
	}
	f.Fuzz(func(t *testing.T, wire string, size uint8) {
		want, wantMid, wantErr := decode(t, wire, len(wire)+1)
		if got, mid, err := decode(t, wire, int(size)+1); !slices.Equal(got, want) || mid != wantMid || !errors.Is(err, wantErr) {
			t.Fatalf("in pieces %q, %v, %v; whole %q, %v, %v", got, mid, err, want, wantMid, wantErr)
		}
	})
}

func TestDecoderIsSmallAndAllocatesNothing(t *testing.T) {
	var d Decoder
	wire := masked(ws.OpText, true, "héllo")
	in := make([]byte, len(wire))
	allocs := testing.AllocsPerRun(10, func() {
		copy(in, wire)
		if ev, n, err := d.Next(in, testLimit); err != nil || n != len(in) || !ev.First || !ev.Last {
			t.Fatalf("got %+v, %d, %v", ev, n, err)
		}
	})
	if size := unsafe.Sizeof(d); size > 48 || allocs != 0 {
		t.Errorf("%d bytes, %v allocations", size, allocs)
	}
}

func TestEncodersAgreeWithLibrary(t *testing.T) {
	check := func(got []byte, want ws.Frame) {
		t.Helper()
		if !bytes.Equal(got, ws.MustCompileFrame(want)) {
			t.Errorf("got %.12x for %+v", got, want.Header)
		}
	}
	for _, size := range []int{0, 125, 126, 65535, 65536} {
		payload := make([]byte, size)
		check(AppendText(nil, payload), ws.NewTextFrame(payload))
		if got := len(AppendTextHeader(nil, size)); got != HeaderLen(size) {
			t.Errorf("the header for %d bytes has %d, not %d", size, got, HeaderLen(size))
		}
	}
	check(AppendPing(nil, []byte("1")), ws.NewPingFrame([]byte("1")))
	check(AppendPong(nil, nil), ws.NewPongFrame(nil))
	check(AppendClose(nil, NoStatus), ws.NewCloseFrame(nil))
	check(AppendClose(nil, TooBig), ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusMessageTooBig, "")))
}

// The key is zero, so that the text stays valid from round to round.
func BenchmarkDecode(b *testing.B) {
	for _, size := range []int{400, 64 << 10} {
		payload := bytes.Repeat([]byte("x"), size)
		wire := ws.MustCompileFrame(ws.MaskFrameWith(ws.NewTextFrame(payload), [4]byte{}))
		b.Run(fmt.Sprint("Next/", size), func(b *testing.B) {
			b.SetBytes(int64(size))
			var d Decoder
			for b.Loop() {
				if _, _, err := d.Next(wire, testLimit); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("CipherAndValid/", size), func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				ws.Cipher(payload, [4]byte{}, 0)
				utf8.Valid(payload)
			}
		})
	}
}
