package proto

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

const someID = "0123456789abcdef00ff10e1d2c3b4a5968778695a4b3c2d1e0ffedcba987654"

var (
	chatMessage = sendMessage(`{\"t\":\"text\",\"d\":\"` + strings.Repeat("QUJD", 43) +
		`\",\"offset\":4096,\"id\":\"0b9e4c52-6f0a-4d5e-9a57-3c1f2d7e8b64\"}`)
	groupMessage = broadcast(50)
)

func sendMessage(envelope string) []byte {
	return []byte(`{"type":"SEND_MESSAGE","recipient_id":"` + someID + `","envelope":"` + envelope + `","content_type":"text"}`)
}

func broadcast(recipients int) []byte {
	return bytes.Replace(chatMessage, []byte(`SEND_MESSAGE","recipient_id":"`+someID+`"`),
		[]byte(`BROADCAST_GROUP_MESSAGE","recipients":[`+strings.Repeat(`"`+someID+`",`, recipients-1)+`"`+someID+`"]`), 1)
}

func TestLimitsAndErrors(t *testing.T) {
	x := func(n int) string { return strings.Repeat("x", n) }
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	const to = `"recipient_id":"` + someID + `"`
	const send = to + `,"type":"SEND_MESSAGE"}`
	room := MaxOtherFields - len(`{"x":"","envelope":"",`+send) - 1

	for name, c := range map[string]struct {
		in   string
		want Type
		err  error
		body string
	}{
		"empty":               {``, Unknown, ErrMalformed, ""},
		"array":               {`[]`, Unknown, ErrNotObject, ""},
		"no type":             {`{}`, Unknown, fieldErrors[fieldType].missing, ""},
		"cut short":           {`{"type":"POST_STORY","x":tr`, PostStory, ErrMalformed, ""},
		"trailing text":       {`{"type":"ACK_NUKE"}{}`, AckNuke, ErrMalformed, ""},
		"no envelope":         {`{"envelope":null,` + send, SendMessage, fieldErrors[fieldEnvelope].missing, ""},
		"two envelopes":       {`{"envelope":"","envelope":"",` + send, SendMessage, fieldErrors[fieldEnvelope].repeated, ""},
		"longest label":       {`{"envelope":"","content_type":"` + strings.Repeat(`\u0078`, MaxLabel) + `",` + send, SendMessage, nil, ""},
		"long label":          {`{"envelope":"","content_type":"` + x(MaxLabel+1) + `",` + send, SendMessage, fieldErrors[fieldContentType].invalid, ""},
		"deepest":             {`{"type":"ACK_NUKE","x":` + nested(MaxDepth-1) + `}`, AckNuke, nil, ""},
		"too deep":            {`{"type":"ACK_NUKE","x":` + nested(MaxDepth) + `}`, AckNuke, ErrTooDeep, ""},
		"most other fields":   {`{"x":"` + x(room) + `","envelope":"e",` + send, SendMessage, nil, "e"},
		"too many":            {`{"x":"` + x(room+2) + `","envelope":"e",` + send, SendMessage, ErrFieldsTooLong, ""},
		"white space is free": {`{"envelope":"e",` + strings.Repeat(" ", 1<<20) + send, SendMessage, nil, "e"},
		"large unknown type":  {`{"envelope":"` + x(1<<20) + `","emoji":"` + x(1<<20) + `","type":"NEW"}`, Unknown, nil, ""},
		"900 recipients":      {string(bytes.Replace(broadcast(900), []byte(`"envelope"`), []byte(`"envelope":"e","x"`), 1)), BroadcastGroupMessage, nil, "e"},
		"9000 recipients":     {string(broadcast(9000)), BroadcastGroupMessage, ErrFieldsTooLong, ""},
		"stray bodies around a large one": {
			`{"nuke_envelope":"` + x(30<<10) + `","envelope":"` + strings.Repeat(`y\n`, 1<<18) + `","ciphertext_b64":"` + x(30<<10) + `",` + send,
			SendMessage, nil, strings.Repeat("y\n", 1<<18),
		},
		"stray body before a held one": {
			`{"nuke_envelope":"` + x(63<<10) + `","envelope":"` + x(64<<10) + `","content_type":"t",` + send, SendMessage, nil, x(64 << 10),
		},
		"large stray body": {`{"nuke_envelope":"` + x(1<<20) + `","envelope":"` + x(1<<20) + `",` + send, SendMessage, ErrFieldsTooLong, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var s Scanner
			check := func(m *Message, err error) {
				t.Helper()
				switch {
				case !errors.Is(err, c.err):
					t.Fatalf("got error %v, want %v", err, c.err)
				case (m == nil) != (err != nil && c.want == Unknown) || m != nil && m.Type != c.want:
					t.Fatalf("got %v, want type %v", m, c.want)
				case err == nil && c.want != Unknown && (string(m.Body) != c.body || m.BodySize != int64(len(c.body))):
					t.Fatalf("got a body of %d bytes, said to be %d; want %d", len(m.Body), m.BodySize, len(c.body))
				case s.Retained() > 256<<10:
					t.Fatalf("the scanner holds %d bytes", s.Retained())
				}
			}
			for _, size := range []int{1000, 4 << 20} {
				check(stream(t, &s, false, slices.Collect(slices.Chunk([]byte(c.in), size))))
			}
			m, err := s.Scan([]byte(c.in))
			if err == nil {
				m.Body = m.Body.AppendDecoded(nil)
			}
			check(m, err)
		})
	}
}

func TestSinkErrorIsSticky(t *testing.T) {
	_, sink := io.Pipe()
	sink.Close()
	var s Scanner
	s.Begin(sink)
	_, first := s.Write(chatMessage[:200])
	_, second := s.Write(chatMessage[200:])
	m, last := s.End()
	for _, err := range []error{first, second, last} {
		if !errors.Is(err, io.ErrClosedPipe) || m.Type != SendMessage {
			t.Fatalf("got %v, %v", m, err)
		}
	}
}

func TestStreamedBodyIsNotHeld(t *testing.T) {
	var s Scanner
	var meta Meta
	s.Begin(&meta)
	if _, err := s.Write(sendMessage(`{\"d\":\"` + strings.Repeat("x", 4<<20) + `\",\"n\":1}`)); err != nil {
		t.Fatal(err)
	}
	if got, _ := meta.Result(); string(got) != `{"d":"","n":1}` || s.Retained()+meta.Retained() > 256 {
		t.Fatalf("got meta %q, holding %d and %d bytes", got, s.Retained(), meta.Retained())
	}
}

func TestMetaLimit(t *testing.T) {
	room := MaxMeta - len(`{"d":"","x":""}`)
	for padding, want := range map[int]bool{room: true, room + 1: false, 1 << 20: false} {
		var m Meta
		_, _ = m.Write([]byte(`{"d":"data","x":"` + strings.Repeat("x", padding) + `"}`))
		if _, ok := m.Result(); ok != want || m.Retained() > 2*MaxMeta {
			t.Errorf("%d bytes of padding: ok is %v, holding %d bytes", padding, ok, m.Retained())
		}
	}
}

func TestScanAllocatesNothing(t *testing.T) {
	var s Scanner
	for _, in := range [][]byte{chatMessage, groupMessage, []byte(`{"type":"AUTH_TOKEN_ISSUE","pow_nonce":123456}`)} {
		if allocs := testing.AllocsPerRun(10, func() {
			if _, err := s.Scan(in); err != nil {
				t.Fatal(err)
			}
		}); allocs != 0 {
			t.Errorf("%.40s: %v allocations", in, allocs)
		}
	}
}

func benchmarkInputs(b *testing.B, run func(*testing.B, []byte)) {
	file := func(size int) []byte { return sendMessage(`{\"d\":\"` + strings.Repeat("QUJD", size/4) + `\"}`) }
	for _, c := range []struct {
		name string
		in   []byte
	}{
		{"chat", chatMessage},
		{"group", groupMessage},
		{"499KB", file(499 << 10)},
		{"50MB", file(50 << 20)},
		{"quotes", sendMessage(strings.Repeat(`{\"id\":\"12\",\"n\":3},`, 20000))},
		{"escapes", sendMessage(strings.Repeat(`ab\n\u00e9\\\ud83d\ude00\/`, 20000))},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(c.in)))
			b.ReportAllocs()
			run(b, c.in)
		})
	}
}

func BenchmarkScan(b *testing.B) {
	benchmarkInputs(b, func(b *testing.B, in []byte) {
		var s Scanner
		for b.Loop() {
			if _, err := s.Scan(in); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkStreamToMeta(b *testing.B) {
	benchmarkInputs(b, func(b *testing.B, in []byte) {
		var s Scanner
		for b.Loop() {
			s.Begin(new(Meta))
			_, _ = s.Write(in)
			if _, err := s.End(); err != nil {
				b.Fatal(err)
			}
		}
	})
}
