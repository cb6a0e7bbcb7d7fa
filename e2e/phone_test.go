package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// phone is a socket of one identity, whose failures end the test.
type phone struct {
	*client.Conn
	*client.Identity
	t *testing.T
}

// freshAddress is header text that gives a client limits of its own.
func freshAddress() string {
	return fmt.Sprintf("2001:db8:%x:%x::1", rand.IntN(1<<16), rand.IntN(1<<16))
}

// dial opens a socket without logging in.
func (s *server) dial(who *client.Identity) phone {
	s.t.Helper()
	conn, err := client.Dial(s.t.Context(), s.url, client.Options{Header: http.Header{"X-Real-Ip": {freshAddress()}}})
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	return phone{conn, who, s.t}
}

func (s *server) join(who *client.Identity) phone {
	s.t.Helper()
	p := s.dial(who)
	must(s.t, p.Login(who))
	return p
}

// newcomer logs a new identity in.
func (s *server) newcomer() phone {
	s.t.Helper()
	return s.join(client.NewIdentity())
}

// tell sends text messages, and waits for their receipt.
func (p phone) tell(to proto.ID, envelopes ...string) {
	p.t.Helper()
	for _, envelope := range envelopes {
		must(p.t, p.Send(to, envelope, "text"))
	}
	p.settle()
}

func (p phone) settle() {
	p.t.Helper()
	must(p.t, p.Sync(patience))
}

// expect returns the next message, which must have this type.
func (p phone) expect(kind string) client.Incoming {
	p.t.Helper()
	m, err := p.Next(patience)
	if err != nil || m.Type != kind {
		p.t.Fatalf("want %s, got %.200s (%v)", kind, m.Raw, err)
	}
	return m
}

// hear expects these messages, in order, from one sender.
func (p phone) hear(from proto.ID, envelopes ...string) {
	p.t.Helper()
	for _, want := range envelopes {
		if m := p.expect("NEW_MESSAGE"); m.Envelope != want || m.SenderID != from.String() {
			p.t.Fatalf("want %.60q from %.8s, got %.200s", want, from, m.Raw)
		}
	}
}

// quiet shows that nothing is waiting: a message that the phone sends itself is the next to come.
func (p phone) quiet() {
	p.t.Helper()
	p.tell(p.ID, "nothing else")
	p.hear(p.ID, "nothing else")
}

// confirm keeps the mail that has been heard from coming again on another socket.
func (p phone) confirm() {
	p.t.Helper()
	must(p.t, p.Confirm(patience))
}

// leave confirms its mail, shows that no more comes, and hangs up.
func (p phone) leave() {
	p.t.Helper()
	p.confirm()
	if m, err := p.Next(400 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("want silence, got %.200s (%v)", m.Raw, err)
	}
	p.hangUp()
}

// hangUp ends the connection and waits for the relay, which closes only once it has let the user go.
func (p phone) hangUp() {
	p.t.Helper()
	defer p.Close()
	conn := p.NetConn().(*net.TCPConn)
	must(p.t, errors.Join(conn.CloseWrite(), conn.SetReadDeadline(time.Now().Add(patience))))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the relay left the socket open")
	}
}

// reset ends the connection as a lost network does.
func (p phone) reset() {
	_ = p.NetConn().(*net.TCPConn).SetLinger(0)
	p.Close()
}

// ended reads to the end, and returns the close code, or 0 if there was none.
func (p phone) ended() frame.Code {
	p.t.Helper()
	for {
		_, err := p.Next(patience)
		if closed, ok := errors.AsType[*client.CloseError](err); ok {
			return closed.Code
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.t.Fatal("the relay left the socket open")
		}
		if err != nil {
			return 0
		}
	}
}

// numbered returns n envelopes of at least size bytes.
func numbered(n, size int) []string {
	envelopes := make([]string, n)
	for i := range envelopes {
		envelopes[i] = fmt.Sprintf("%-*d", size, i)
	}
	return envelopes
}
