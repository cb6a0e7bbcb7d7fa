package sidecar

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/valyala/fasthttp.updateServerDate.func1"))
}

var must = filestest.Must

const postPath = "/api/v1/queue/post"

type rig struct {
	*filestest.Rig
	t       *testing.T
	server  *Server
	address string
}

// start serves routes and the built-in ones. tighten may be nil.
func start(t *testing.T, tighten func(*limits), routes ...Route) *rig {
	parts, limits := filestest.New(t), defaultLimits
	if tighten != nil {
		tighten(&limits)
	}
	guard := limiter.NewGuard(parts.Counter, 60)
	resolver := limiter.NewResolver([]netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}, nil, parts.Log)
	server := newServer(Options{
		Router: parts.Router, Mail: parts.DB, Vouchers: parts.DB, Standings: parts.DB, Files: parts.Files,
		Gate:  gate.New(gate.Options{Devices: parts.DB, Counter: parts.Counter, Guard: guard, Resolver: resolver, Clock: parts.Clock, Log: parts.Log}),
		Guard: guard, Resolver: resolver, Counter: parts.Counter, Routes: routes, Clock: parts.Clock, Log: parts.Log,
	}, limits)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		must(t, server.Shutdown(ctx))
		must(t, <-served)
	})
	return &rig{parts, t, server, listener.Addr().String()}
}

// wire is a connection on which a test spells out its own HTTP.
type wire struct {
	*net.TCPConn
	t  *testing.T
	in *bufio.Reader
}

func (r *rig) dial() *wire {
	socket, err := net.Dial("tcp", r.address)
	must(r.t, err)
	r.t.Cleanup(func() { _ = socket.Close() })
	must(r.t, socket.SetDeadline(time.Now().Add(30*time.Second)))
	return &wire{socket.(*net.TCPConn), r.t, bufio.NewReader(socket)}
}

func (w *wire) say(text string) *wire {
	w.t.Helper()
	_, err := io.WriteString(w, text)
	must(w.t, err)
	return w
}

func head(method, target string, headers ...string) string {
	return strings.Join(append([]string{method + " " + target + " HTTP/1.1", "Host: relay"}, headers...), "\r\n") + "\r\n\r\n"
}

func length(n int) string { return fmt.Sprint("Content-Length: ", n) }

type answer struct {
	http.Header
	body string
}

func (w *wire) hear(method string, status int) answer {
	w.t.Helper()
	response, err := http.ReadResponse(w.in, &http.Request{Method: method})
	must(w.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(w.t, err)
	if response.StatusCode != status {
		w.t.Fatalf("got %s %.200s, want %d", response.Status, body, status)
	}
	var refusal struct{ Error string }
	if status >= 400 && method != http.MethodHead && (json.Unmarshal(body, &refusal) != nil || refusal.Error == "") {
		w.t.Fatalf("the refusal %q is not in the usual shape", body)
	}
	return answer{response.Header, string(body)}
}

func (w *wire) expect(status int) answer {
	w.t.Helper()
	return w.hear(http.MethodGet, status)
}

func (w *wire) expectEnd() {
	w.t.Helper()
	if rest, err := io.ReadAll(w.in); err != nil || len(rest) > 0 {
		w.t.Fatalf("got %.200q and %v, want the end", rest, err)
	}
}

func (r *rig) do(status int, method, target, body string, headers ...string) answer {
	r.t.Helper()
	w := r.dial()
	defer w.Close()
	return w.say(head(method, target, append(headers, length(len(body)))...)+body).hear(method, status)
}

func (r *rig) get(status int, target string, headers ...string) answer {
	r.t.Helper()
	return r.do(status, http.MethodGet, target, "", headers...)
}

func (a answer) wantText(t *testing.T, text string) {
	t.Helper()
	if !strings.Contains(a.body, text) {
		t.Fatalf("%.200q lacks %q", a.body, text)
	}
}

// enrol makes a user who has a device token.
func (r *rig) enrol() *client.Identity {
	who := client.NewIdentity()
	who.Token = strings.Repeat("ab", 32)
	_, err := r.DB.SwapDevice(r.t.Context(), who.ID, store.TokenHash{}, store.Device{
		Current: store.Token{Hash: sha256.Sum256([]byte(who.Token)), Expires: r.Time.Now().Unix() + 86400},
	})
	must(r.t, err)
	return who
}
