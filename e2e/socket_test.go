package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

const upgradeRequest = "GET /ws HTTP/1.1\r\nHost: relay\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: bm90IGEgcmVhbCBub25jZQ==\r\n\r\n"

// rawConn is a TCP connection that the test speaks HTTP on.
type rawConn struct {
	net.Conn
	in *bufio.Reader
	t  *testing.T
}

func (s *server) connect() rawConn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.addr)
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	must(s.t, conn.SetDeadline(time.Now().Add(patience)))
	return rawConn{conn, bufio.NewReader(conn), s.t}
}

func (c rawConn) say(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
}

func (c rawConn) status() int {
	c.t.Helper()
	response, err := http.ReadResponse(c.in, nil)
	must(c.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func (c rawConn) expectUpgrade() {
	c.t.Helper()
	status := c.status()
	first, err := ws.ReadFrame(c.in)
	if status != http.StatusSwitchingProtocols || !strings.Contains(string(first.Payload), "CHALLENGE") {
		c.t.Fatalf("got %d and %q (%v)", status, first.Payload, err)
	}
}

func TestHandshakeCutAtAnyByte(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	other := s.connect()
	for cut := 1; cut < len(upgradeRequest); cut++ {
		c := s.connect()
		c.say(upgradeRequest[:cut])
		// A round trip elsewhere lets the relay read the first piece alone.
		other.say("GET /ping HTTP/1.1\r\nHost: relay\r\n\r\n")
		other.status()
		c.say(upgradeRequest[cut:])
		c.expectUpgrade()
		c.Close()
	}
}

func TestHandshakeSpellings(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	for _, request := range []string{
		strings.Replace(upgradeRequest, "Connection: Upgrade", "Connection: keep-alive, Upgrade", 1),
		strings.NewReplacer("Host", "content-length: 0\r\nhost", "Connection", "connection", "Upgrade:", "upgrade:",
			"Sec-WebSocket-Version", "sec-websocket-version", "Sec-WebSocket-Key", "sec-websocket-key").Replace(upgradeRequest),
	} {
		c := s.connect()
		c.say(request)
		c.expectUpgrade()
	}
}

func TestUpgradeOnAKeptAliveConnection(t *testing.T) {
	t.Parallel()
	c := startInside(t).connect()
	c.say("GET /ping HTTP/1.1\r\nHost: relay\r\n\r\n")
	if status := c.status(); status != http.StatusOK {
		t.Fatalf("/ping answered %d", status)
	}
	c.say(upgradeRequest + string(ws.MustCompileFrame(ws.MaskFrame(ws.NewPingFrame([]byte("early"))))))
	c.expectUpgrade()
	if pong, err := ws.ReadFrame(c.in); err != nil || string(pong.Payload) != "early" {
		t.Fatalf("the frame behind the request got %q (%v)", pong.Payload, err)
	}
}

func TestEndlessHeadIsRefused(t *testing.T) {
	t.Parallel()
	c := startInside(t).connect()
	c.say("GET /ws HTTP/1.1\r\nX: " + strings.Repeat("x", frame.MaxHead))
	if status := c.status(); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Fatalf("got %d", status)
	}
}

func TestPingBetweenFragments(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	a, b := s.newcomer(), s.newcomer()
	text := fmt.Sprintf(`{"type":"SEND_MESSAGE","recipient_id":"%s","envelope":"é"}`, b.ID)
	cut := strings.Index(text, "é") + 1
	must(t, a.WriteFrame(ws.OpText, false, []byte(text[:cut])))
	a.settle()
	must(t, a.WriteFrame(ws.OpContinuation, true, []byte(text[cut:])))
	b.hear(a.ID, "é")
}

func TestCloseCodes(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	for _, c := range []struct {
		op      ws.OpCode
		payload string
		want    frame.Code
	}{
		{ws.OpBinary, "x", frame.UnsupportedData},
		{ws.OpText, "\xff", frame.BadUTF8},
		{ws.OpContinuation, "x", frame.ProtocolError},
		{ws.OpClose, "\x03\xe8", frame.Normal},
	} {
		p := s.newcomer()
		must(t, p.WriteFrame(c.op, true, []byte(c.payload)))
		if code := p.ended(); code != c.want {
			t.Errorf("%v %q: closed with %d, want %d", c.op, c.payload, code, c.want)
		}
	}
	early := s.dial(client.NewIdentity())
	must(t, early.WriteFrame(ws.OpText, true, make([]byte, proto.MaxLoginMessage+1)))
	if code := early.ended(); code != frame.TooBig {
		t.Errorf("a long message before the login: closed with %d", code)
	}
}

func TestFloodGuard(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	a, b := s.newcomer(), s.newcomer()
	s.clock.Advance(time.Second)
	mail := numbered(201, 1)
	for _, envelope := range mail {
		must(t, a.Send(b.ID, envelope, ""))
	}
	a.expect("ERROR")
	if code := a.ended(); code != frame.PolicyViolation {
		t.Fatalf("closed with %d", code)
	}
	b.hear(a.ID, mail[:200]...)
	b.quiet()
}

// passUntil lets time pass on the relay's clock until something holds, and returns how long that took.
func (s *server) passUntil(step time.Duration, holds func() bool) time.Duration {
	s.t.Helper()
	began := s.clock.Now()
	servicetest.Eventually(s.t, "time has its effect", func() bool {
		s.clock.Advance(step)
		return holds()
	})
	return s.clock.Since(began)
}

func TestLoginDeadline(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	slow := s.dial(client.NewIdentity())
	slow.expect("CHALLENGE")
	s.clock.Advance(4900 * time.Millisecond)
	slow.settle()
	s.clock.Advance(200 * time.Millisecond)
	slow.expect("ERROR")
	slow.ended()
}

func TestKeepAlive(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	answering, silent := s.newcomer(), s.newcomer()
	pacers := []phone{s.newcomer(), s.newcomer()}
	// nextRaw returns a frame that comes at once, unanswered. A round trip on each loop keeps the clock
	// from running ahead of a busy relay.
	nextRaw := func(p phone) (ws.Frame, error) {
		for _, pacer := range pacers {
			pacer.settle()
		}
		_ = p.NetConn().SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		return ws.ReadFrame(p.NetConn())
	}
	var ping ws.Frame
	pingedAfter := s.passUntil(time.Second, func() bool {
		ping, _ = nextRaw(answering)
		return ping.Header.OpCode == ws.OpPing
	})
	must(t, answering.WriteFrame(ws.OpPong, true, ping.Payload))
	answering.settle()
	closedAfter := pingedAfter + s.passUntil(time.Second, func() bool {
		_, err := nextRaw(silent)
		return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	})
	if pingedAfter < 45*time.Second || closedAfter < 75*time.Second || closedAfter > 90*time.Second {
		t.Fatalf("pinged after %v, closed after %v", pingedAfter, closedAfter)
	}
	answering.quiet()
}

func TestNewcomersAreTurnedAwayFirst(t *testing.T) {
	t.Parallel()
	limits := map[string]func(*server) *exec.Cmd{
		"WK_MAX_SOCKETS": func(s *server) *exec.Cmd {
			s.env = append(s.env, "WK_MAX_SOCKETS=50")
			return s.command()
		},
		"descriptors": func(s *server) *exec.Cmd {
			cmd := s.command()
			cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `ulimit -n 150 && exec "$0"`, cmd.Path}
			cmd.Env = append(cmd.Env, "GOMAXPROCS=2")
			return cmd
		},
	}
	for name, command := range limits {
		t.Run(name, func(t *testing.T) {
			s := prepare(t)
			s.launch(command(s))
			a, b := s.newcomer(), s.newcomer()
			for range 200 {
				s.connect()
			}
			if status := s.connect().status(); status != http.StatusServiceUnavailable {
				t.Fatalf("a newcomer got %d", status)
			}
			a.tell(b.ID, "live")
			b.hear(a.ID, "live")
			a.tell(client.NewIdentity().ID, "stored")
			a.quiet()
		})
	}
}
