package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

var echo = Route{Method: http.MethodPost, Path: "/echo", Handle: func(r *Request) error {
	var body struct {
		Text string `json:"text"`
	}
	if err := r.Decode(&body); err != nil {
		return err
	}
	return r.Reply(http.StatusOK, body)
}}

const inChunks = "Transfer-Encoding: chunked"

func chunk(text string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(text), text) }

func TestRoutes(t *testing.T) {
	r := start(t, nil, echo,
		Route{Method: http.MethodGet, Path: "/panic", Handle: func(*Request) error { panic("secret") }},
		Route{Method: http.MethodGet, Path: "/fail", Handle: func(*Request) error { return errors.New("secret") }})
	r.get(200, "/").wantText(t, "WiltKey relay")
	r.get(200, "/ping").wantText(t, `{"status":"ok","mode":"production"}`)
	r.do(200, http.MethodHead, "/ping", "")
	r.get(404, "/nothing")
	r.get(426, "/ws")
	if r.get(405, "/echo").Get("Allow") != http.MethodPost {
		t.Error("no Allow")
	}
	if got := r.get(500, "/panic").body + r.get(500, "/fail").body; strings.Contains(got, "secret") || r.server.Stats().Panics != 1 {
		t.Errorf("got %s and %+v", got, r.server.Stats())
	}
	r.do(200, http.MethodPost, "/echo", `{"other":[1],"text":"hi"}`).wantText(t, `{"text":"hi"}`)
	r.do(400, http.MethodPost, "/echo", `{"text":1}`).wantText(t, "text has the wrong type")
	r.do(400, http.MethodPost, "/echo", "")
	r.do(200, http.MethodPost, "/echo", "{}"+strings.Repeat(" ", MaxBody-2))
	r.do(413, http.MethodPost, "/echo", "{}"+strings.Repeat(" ", MaxBody-1))
	r.get(431, "/ping", "X-Long: "+strings.Repeat("x", 17<<10))
	r.dial().say("\x16\x03\x01 nonsense\r\n\r\n").expect(400)
}

func TestAddressReport(t *testing.T) {
	const forwarded, named = "X-Forwarded-For: 192.0.2.1", "X-Real-IP: 192.0.2.2"
	for _, c := range []struct {
		proxies []string
		headers []string
		want    string
	}{
		{[]string{"127.0.0.1/32"}, nil, `"peer"`},
		{[]string{"127.0.0.1/32"}, []string{forwarded}, `"proxy","address":"192.0.2.1"`},
		{[]string{"127.0.0.1/32"}, []string{forwarded, named}, `"conflict"`},
		{[]string{"10.0.0.0/8"}, []string{forwarded}, `"untrusted_proxy"`},
		{[]string{"0.0.0.0/0", "::/0"}, []string{forwarded}, `"no_client"`},
	} {
		var proxies []netip.Prefix
		for _, text := range c.proxies {
			proxies = append(proxies, netip.MustParsePrefix(text))
		}
		r := start(t, nil)
		r.server.opts.Resolver = limiter.NewResolver(proxies, nil, r.Log)
		r.get(200, AddressPath, c.headers...).wantText(t, `{"source":`+c.want+`}`)
	}
}

func TestBodyFraming(t *testing.T) {
	r, ping := start(t, nil, echo), head(http.MethodGet, "/ping")
	w := r.dial().say(head(http.MethodPost, "/echo", inChunks) + chunk(`{"text"`) + chunk(`:"hi"}`) + chunk("") + ping)
	w.expect(200).wantText(t, "hi")
	w.expect(200).wantText(t, "production")

	w.say(head(http.MethodPost, "/echo", length(2), "Expect: 100-continue")).expect(100)
	w.say("{}").expect(200)
	w.say(head(http.MethodPost, postPath, length(129<<20), "Expect: 100-continue")).expect(413)
	w.expectEnd()

	r.dial().say(head(http.MethodPost, "/echo", inChunks) + strings.Repeat(chunk("      "), MaxBody/4)).expect(413)
	r.dial().say(head(http.MethodPost, "/echo", inChunks) + "zz\r\n").expect(400)

	// What has come of this body is valid, but is not all of it.
	to := client.NewIdentity()
	post := r.vouched(to, 600, "hi")
	w = r.dial().say(head(http.MethodPost, postPath, byVoucher, length(len(post)+1)) + post)
	must(t, w.CloseWrite())
	w.expect(400)
	if len(r.Waiting(to.ID)) != 0 {
		t.Fatal("a cut-off post was delivered")
	}
	w = r.dial().say(head(http.MethodPost, postPath, length(100<<10)) + `{"envelope":"`)
	must(t, w.CloseWrite())
	w.expect(400)
	r.AwaitEmpty()
}

func TestUnreadBodyIsNeverARequest(t *testing.T) {
	r, hidden := start(t, nil), strings.Repeat(head(http.MethodGet, "/ping"), 1000)
	// The answer reaches even a client that writes all of a long body before it reads.
	r.do(404, http.MethodPost, "/nothing", strings.Repeat(hidden, 500))
	for target, status := range map[string]int{"GET /ping": 200, "HEAD /ping": 200, "POST /ping": 405, "POST /nothing": 404, "GET /ws": 426} {
		method, path, _ := strings.Cut(target, " ")
		for _, text := range []string{head(method, path, length(len(hidden))) + hidden, head(method, path, inChunks) + chunk(hidden) + chunk("")} {
			w := r.dial().say(text)
			w.hear(method, status)
			w.expectEnd()
			must(t, w.Close())
		}
	}
}

// drip writes a byte at a time until the peer answers.
func (w *wire) drip() *wire {
	answered := make(chan struct{})
	go func() {
		_, _ = w.in.Peek(1)
		close(answered)
	}()
	for {
		select {
		case <-answered:
			return w
		case <-time.After(10 * time.Millisecond):
			w.say("x")
		}
	}
}

func TestSlowRequestsAreCutOff(t *testing.T) {
	r := start(t, func(l *limits) {
		l.head, l.idle, l.stall = 200*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond
	})
	r.dial().say("GET /ping HTTP/1.1\r\nX-Slow: ").drip().expect(408)
	opening := head(http.MethodPost, postPath, length(1<<20)) + `{"envelope":"`
	r.dial().say(opening).drip().expect(408)
	r.dial().say(opening + strings.Repeat("x", 600<<10)).expect(408)
	r.dial().say(opening + strings.Repeat("x", 600<<10)).drip().expect(408)
	r.AwaitEmpty()

	w := r.dial().say(head(http.MethodGet, "/ping"))
	w.expect(200)
	w.expectEnd()
}

// smallBuffers has writes block early.
func smallBuffers(t *testing.T, s *Server) (*conn, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	phone, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	socket, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = phone.Close(), socket.Close() })
	must(t, errors.Join(socket.(*net.TCPConn).SetWriteBuffer(64<<10), phone.(*net.TCPConn).SetReadBuffer(128<<10)))
	return &conn{Conn: socket, server: s}, phone
}

func TestWritesTimeOutOnlyWithoutProgress(t *testing.T) {
	s, file := &Server{limits: limits{stall: time.Second}}, filestest.Envelope(3<<20)
	path := filepath.Join(t.TempDir(), "body")
	must(t, os.WriteFile(path, []byte(file), 0o600))
	for name, source := range map[string]func(*os.File) io.Reader{
		"sendfile": func(f *os.File) io.Reader { return f },
		"copy":     func(f *os.File) io.Reader { return struct{ io.Reader }{f} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, phone := smallBuffers(t, s)
			send := func() error {
				f, err := os.Open(path)
				must(t, err)
				defer f.Close()
				_, err = c.ReadFrom(&io.LimitedReader{R: source(f), N: int64(len(file))})
				return err
			}
			received := make(chan string, 1)
			go func() {
				var got strings.Builder
				for range len(file) / (64 << 10) {
					time.Sleep(50 * time.Millisecond)
					_, _ = io.CopyN(&got, phone, 64<<10)
				}
				received <- got.String()
			}()
			must(t, send())
			if <-received != file {
				t.Error("wrong bytes")
			}
			if err := send(); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a phone that reads nothing gave %v", err)
			}
		})
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	r := start(t, func(l *limits) { l.conns, l.perAddress = 3, 2 }, echo)
	busy := func(from string, status int) *wire {
		w := r.dial().say(head(http.MethodPost, "/echo", length(2), "Expect: 100-continue", "X-Real-IP: "+from))
		w.expect(status)
		return w
	}
	idle := r.dial().say(head(http.MethodGet, "/ping"))
	idle.expect(200)
	first := busy("192.0.2.1", 100)
	busy("192.0.2.1", 100)
	must(t, busy("192.0.2.1", 429).Close())
	idle.expectEnd()
	servicetest.Eventually(t, "the refused connection ends", func() bool { return r.server.Stats().Connections == 2 })
	busy("192.0.2.2", 100)
	r.dial().expect(503)
	first.say("{}").expect(200)
}

func TestSlowRequestsPastAFairShareGiveWay(t *testing.T) {
	r := start(t, func(l *limits) { l.conns, l.fairShare = 5, 2 }, echo)
	busy := func(from string) *wire {
		w := r.dial().say(head(http.MethodPost, "/echo", length(2), "Expect: 100-continue", "X-Real-IP: "+from))
		w.expect(100)
		return w
	}
	modest := []*wire{busy("192.0.2.1")}
	for range 4 {
		busy("192.0.2.2")
	}
	modest = append(modest, busy("192.0.2.1"), busy("192.0.2.3"))
	r.dial().expect(503)
	for _, w := range modest {
		w.say("{}").expect(200)
	}
}

func TestHijackKeepsWhatFollowsTheRequest(t *testing.T) {
	r := start(t, nil, Route{Method: http.MethodGet, Path: "/link", Handle: func(r *Request) error {
		return r.Hijack(func(c net.Conn) {
			defer c.Close()
			_, _ = io.Copy(c, c)
		})
	}})
	w := r.dial().say(head(http.MethodGet, "/link") + "early ").say("late")
	must(t, w.CloseWrite())
	if got, _ := io.ReadAll(w.in); string(got) != "early late" {
		t.Fatalf("got %q", got)
	}
	r.do(400, http.MethodGet, "/link", "body")
}

func TestShutdownFinishesRequestsUntilItsDeadline(t *testing.T) {
	r := start(t, nil, echo)
	idle, prompt, stalled := r.dial(), r.dial(), r.dial()
	for _, w := range []*wire{prompt, stalled} {
		w.say(head(http.MethodPost, "/echo", length(2), "Expect: 100-continue")).expect(100)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() { ended <- r.server.Shutdown(ctx) }()
	idle.expectEnd()
	prompt.say("{}").expect(200)
	prompt.expectEnd()
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	stalled.expectEnd()
}
