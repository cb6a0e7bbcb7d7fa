package client

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
)

const patience = 10 * time.Second

// peer is the relay's end of a socket, which a test plays by hand.
type peer struct {
	net.Conn
	t *testing.T
}

func connect(t *testing.T) (*Conn, peer) {
	accepted := make(chan net.Conn, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/sub/ws" || r.Header.Get("X-Real-IP") != "192.0.2.1" {
			http.NotFound(w, r)
		} else if conn, _, _, err := ws.UpgradeHTTP(r, w); err == nil {
			accepted <- conn
		}
	}))
	t.Cleanup(server.Close)
	c, err := Dial(t.Context(), server.URL+"/sub/", Options{
		TLS:    server.Client().Transport.(*http.Transport).TLSClientConfig,
		Header: http.Header{"X-Real-Ip": {"192.0.2.1"}},
	})
	must(t, err)
	relay := peer{<-accepted, t}
	must(t, relay.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { c.Close(); relay.Close() })
	return c, relay
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p peer) write(wire []byte) {
	_, err := p.Write(wire)
	must(p.t, err)
}

// ask sends a message and returns the client's next one.
func (p peer) ask(message []byte) *proto.Message {
	p.write(frame.AppendText(nil, message))
	text, err := wsutil.ReadClientText(p)
	must(p.t, err)
	got, err := new(proto.Scanner).Scan(text)
	must(p.t, err)
	return got
}

func (p peer) expect(op ws.OpCode) []byte {
	got, err := wsutil.ReadClientMessage(p, nil)
	if err != nil || got[0].OpCode != op {
		p.t.Fatalf("got %+v, %v; want opcode %d", got, err, op)
	}
	return got[0].Payload
}

func TestLogin(t *testing.T) {
	c, relay := connect(t)
	who, challenge, seed, done := NewIdentity(), []byte("c0ffee"), []byte("5eed"), make(chan error, 1)
	go func() { done <- c.Login(who) }()

	auth := relay.ask(proto.AppendChallenge(nil, challenge))
	id, signed := proto.Verify(auth.Pubkey, auth.Signature, challenge)
	work := proto.NewWork(challenge, relay.ask(proto.AppendTokenChallenge(nil, challenge, 2)).Nonce.Value)
	work.Write(auth.Pubkey)
	solution := relay.ask(proto.AppendPuzzle(nil, []byte("1d"), seed))
	relay.write(frame.AppendText(nil, proto.AppendAuthOK(nil, id, nil, "70ce", 1)))
	must(t, <-done)
	if !signed || !auth.SolvesPuzzles || !proto.WorkDone(work.Sum(nil), 2) || string(solution.ChallengeID) != "1d" ||
		solution.Answer.Value != proto.PuzzleAnswer(seed) || who.Token != "70ce" || c.Welcome.UserID != who.ID.String() {
		t.Fatalf("got %+v, then %+v, and the token %q", auth, solution, who.Token)
	}

	go func() { done <- c.Login(who) }()
	auth = relay.ask(proto.AppendChallenge(nil, challenge))
	_, signed = proto.Verify(auth.Pubkey, auth.Signature, []byte("c0ffee70ce"))
	relay.write(frame.AppendText(nil, proto.AppendAuthRejected(nil, proto.RejectTokenInvalid)))
	rejected, ok := errors.AsType[*RejectedError](<-done)
	if !signed || string(auth.DeviceToken) != "70ce" || !ok || rejected.Reason != proto.RejectTokenInvalid {
		t.Fatalf("got %+v, then %v", auth, rejected)
	}
}

func TestSendAndBroadcast(t *testing.T) {
	c, relay := connect(t)
	to := NewIdentity().ID
	must(t, c.Send(to, "", ""))
	must(t, c.Broadcast([]proto.ID{to}, `"`, "text"))
	for _, want := range []string{
		`{"type":"SEND_MESSAGE","recipient_id":"` + to.String() + `","envelope":""}`,
		`{"type":"BROADCAST_GROUP_MESSAGE","recipients":["` + to.String() + `"],"envelope":"\"","content_type":"text"}`,
	} {
		if got := relay.expect(ws.OpText); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestReading(t *testing.T) {
	c, relay := connect(t)
	text := strings.Repeat("x", 5000)
	wire := frame.AppendText(nil, proto.AppendStatus(nil, text))
	relay.write(wire[:100])
	if _, err := c.Next(10 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v in mid-frame", err)
	}

	done := make(chan error, 1)
	go func() { done <- c.Sync(patience) }()
	ping := relay.expect(ws.OpPing)
	relay.write(frame.AppendPing(frame.AppendPong(wire[100:], []byte("stale")), []byte("7")))
	if pong := relay.expect(ws.OpPong); string(pong) != "7" {
		t.Fatalf("got the pong %q", pong)
	}
	relay.write(frame.AppendClose(frame.AppendPing(frame.AppendPong(nil, ping), nil), frame.GoingAway))
	must(t, <-done)

	c.Mute.Store(true)
	if got, err := c.Next(patience); err != nil || got.Type != "STATUS" || got.Message != text {
		t.Fatalf("got %.40s, %v", got.Raw, err)
	}
	_, err := c.Next(patience)
	if closed, ok := errors.AsType[*CloseError](err); !ok || closed.Code != frame.GoingAway {
		t.Fatalf("got %v", err)
	}
	relay.expect(ws.OpClose)
}

func TestConfirmAnswersThePingBehindTheMail(t *testing.T) {
	c, relay := connect(t)
	wire := frame.AppendPing(nil, []byte("in front"))
	wire = frame.AppendText(wire, []byte(`{"type":"NEW_MESSAGE"}`))
	relay.write(wire)
	_, err := c.Next(patience)
	must(t, err)
	relay.expect(ws.OpPong)
	if err := c.Confirm(10 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v before the ping", err)
	}

	// No ping follows a status, so none is awaited.
	relay.write(frame.AppendText(frame.AppendPing(nil, []byte("behind")), proto.AppendStatus(nil, "no mail")))
	done := make(chan error, 1)
	confirm := func() { done <- c.Confirm(patience) }
	go confirm()
	if pong := relay.expect(ws.OpPong); string(pong) != "behind" {
		t.Fatalf("got the pong %q", pong)
	}
	relay.write(frame.AppendPong(nil, relay.expect(ws.OpPing)))
	must(t, <-done)
	_, err = c.Next(patience)
	must(t, err)
	go confirm()
	relay.write(frame.AppendPong(nil, relay.expect(ws.OpPing)))
	must(t, <-done)
}

func TestSocketURL(t *testing.T) {
	for address, want := range map[string]string{
		"http://relay:8090":   "ws://relay:8090/ws",
		"HTTPS://relay/chat/": "wss://relay/chat/ws",
		"wss://relay/chat/ws": "wss://relay/chat/ws",
		"ws://ws":             "ws://ws/ws",
		"relay:8090":          "",
		"ftp://relay":         "",
	} {
		if got, err := socketURL(address + " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", address, got, err)
		}
	}
}
