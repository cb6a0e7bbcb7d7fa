package frame

import (
	"strings"
	"testing"
)

const request = "GET /ws?v=1 HTTP/1.1\r\nHost: relay\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"

func changed(from, to string) []byte { return []byte(strings.ReplaceAll(request, from, to)) }

func TestUpgrade(t *testing.T) {
	for _, c := range []struct{ from, to, status string }{
		{"", "", "101"},
		{"\r\n", "\n", "101"},
		{"Connection: Upgrade", "connection: keep-alive, Upgrade", "101"},
		{"Upgrade: websocket", "UPGRADE:WebSocket\r\ncontent-length: 0", "101"},
		{"Host:", "sec-websocket-extensions: permessage-deflate; client_max_window_bits\r\nhost:", "101"},
		{"Host:", "Cookie: " + strings.Repeat("x", 9000) + "\r\nHost:", "101"},
		{"Version: 13", "Version: 8", "426"},
		{"Connection: Upgrade", "Connection: close", "400"},
		{"ZQ==", "", "400"},
		{"Host: relay", "no colon", "400"},
		{"HTTP/1.1", "nonsense", "400"},
		{"HTTP/1.1", "HTTP/1.0", "505"},
	} {
		head := changed(c.from, c.to)
		for cut := range head {
			if n := HeadLen(head[:cut]); n != 0 {
				t.Fatalf("%.40q: complete after %d bytes", c.to, n)
			}
		}
		if n := HeadLen(append(head, "\x81\r\n\r\n"...)); n != len(head) || !IsUpgrade(head, "/ws") {
			t.Fatalf("%.40q: %d bytes of %d, or no upgrade", c.to, n, len(head))
		}
		out, _, err := Upgrade([]byte(">"), head)
		reply := string(out)
		if !strings.HasPrefix(reply, ">HTTP/1.1 "+c.status) || (err == nil) != (c.status == "101") ||
			err == nil && (!strings.Contains(reply, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=") || strings.Contains(reply, "deflate")) {
			t.Errorf("%.40q: got %q, %v", c.to, reply, err)
		}
	}
}

func TestOtherRequestsAreNoUpgrade(t *testing.T) {
	for from, to := range map[string]string{"GET": "POST", "/ws": "/wsx", "websocket": "h2c", "Upgrade:": "X-Upgrade:"} {
		if IsUpgrade(changed(from, to), "/ws") {
			t.Errorf("%q counts as an upgrade", to)
		}
	}
}

func TestAddressHeadersAreJoined(t *testing.T) {
	_, got, err := Upgrade(nil, changed("Host:", "x-forwarded-for: a, b\r\nX-REAL-IP:\r\nX-Forwarded-For: c\r\nX-Real-IP: d\r\nHost:"))
	_, next, _ := Upgrade(nil, []byte(request))
	if err != nil || string(got.ForwardedFor) != "a, b,c" || string(got.RealIP) != ",d" || next.ForwardedFor != nil || next.RealIP != nil {
		t.Errorf("got %q, %v, then %q", got, err, next)
	}
}

func FuzzUpgrade(f *testing.F) {
	f.Add([]byte(request))
	f.Fuzz(func(t *testing.T, in []byte) {
		head := in[:HeadLen(in)]
		IsUpgrade(head, "/ws")
		out, _, err := Upgrade(nil, head)
		if HeadLen(out) == 0 || strings.HasPrefix(string(out), "HTTP/1.1 101") != (err == nil) {
			t.Fatalf("got %q, %v", out, err)
		}
	})
}

func BenchmarkUpgrade(b *testing.B) {
	head, room := []byte(request), make([]byte, 0, 256)
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := Upgrade(room, head); err != nil {
			b.Fatal(err)
		}
	}
}
