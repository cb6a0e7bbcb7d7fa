package loop

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"go.uber.org/goleak"

	"wiltkey-relay/store/servicetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 10 * time.Second

// echo sends back what it reads, and obeys a few bytes on the way.
type echo struct {
	conn    *Conn
	pending []byte
	read    *atomic.Int64
	closed  func()
}

const (
	pauseHere   = 'P'
	panicHere   = '!'
	handOffHere = 'H'
	alarmHere   = 'A'
)

func (e *echo) Read(input []byte) int {
	defer e.conn.Poke()
	for i, b := range input {
		e.read.Add(1)
		switch b {
		case pauseHere:
			e.conn.Pause()
			return i + 1
		case panicHere:
			panic("told to")
		case handOffHere:
			e.conn.HandOff(input[i+1:])
			return i + 1
		case alarmHere:
			e.conn.WakeAt(e.conn.Now() + time.Minute)
		}
		e.pending = append(e.pending, b)
	}
	return len(input)
}

func (e *echo) Fill(out []byte) []byte {
	out = append(out, e.pending...)
	e.pending = e.pending[:0]
	return out
}

func (e *echo) say(text string) {
	e.pending = append(e.pending, text...)
	e.conn.Poke()
}

func (e *echo) Alarm() { e.say("ring") }
func (e *echo) Leave() { e.say("bye"); e.conn.Finish() }

func (e *echo) Closed() {
	if e.closed != nil {
		e.closed()
	}
}

type rig struct {
	*Server
	t      *testing.T
	clock  *clockwork.FakeClock
	opened chan *Conn
	read   atomic.Int64
}

func start(t *testing.T, maxSockets int) *rig {
	r := &rig{t: t, clock: clockwork.NewFakeClock(), opened: make(chan *Conn, 100)}
	var err error
	r.Server, err = Listen("127.0.0.1:0", Options{
		Loops: 2, MaxSockets: maxSockets, Refusal: []byte("full"), Budget: NewBudget(64 << 20),
		Clock: r.clock, Log: slog.New(slog.DiscardHandler),
		Open: func(c *Conn) Handler {
			r.opened <- c
			return &echo{conn: c, read: &r.read}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Drain(context.Background())
		r.Stop()
		if used := r.opts.Budget.Used(); used != 0 {
			t.Errorf("%d bytes of the budget were not returned", used)
		}
	})
	return r
}

func (r *rig) dial(greeting string) *net.TCPConn {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.Addr().String())
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	r.send(conn, greeting)
	return conn.(*net.TCPConn)
}

func (r *rig) send(conn net.Conn, text string) {
	r.t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) expect(conn net.Conn, want string) {
	r.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		r.t.Fatalf("want %.40q, got %.40q (%v)", want, got, err)
	}
}

func (r *rig) expectEnd(conn net.Conn) {
	r.t.Helper()
	if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
		r.t.Fatalf("want the end, got %.40q (%v)", rest, err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	servicetest.Eventually(r.t, what, holds)
}

func TestOutputWaitsForASlowReader(t *testing.T) {
	r := start(t, 10)
	text := string(bytes.Repeat([]byte("0123456789"), 1<<20))
	conn := r.dial(text)
	r.eventually("output waits in the budget", func() bool { return r.opts.Budget.Used() > 0 })
	r.expect(conn, text)
	r.eventually("the budget is returned", func() bool { return r.opts.Budget.Used() == 0 })
}

func TestPauseKeepsInputAndItsEnd(t *testing.T) {
	r := start(t, 10)
	conn := r.dial("onePtwo")
	r.expect(conn, "one")
	r.send(conn, "three")
	_ = conn.CloseWrite()
	r.expect(r.dial("x"), "x")
	if read := r.read.Load(); read != int64(len("onePx")) {
		t.Fatalf("%d bytes were read in spite of the pause", read)
	}
	c := <-r.opened
	c.Post(c.Resume)
	r.eventually("all input is read", func() bool { return r.read.Load() == int64(len("onePtwothreex")) })
	r.eventually("the socket closes", func() bool { return r.Stats().Sockets == 1 })
}

func TestPanicCostsOneSocket(t *testing.T) {
	r := start(t, 10)
	bystanders := []net.Conn{r.dial("a"), r.dial("a")}
	r.expectEnd(r.dial("!"))
	for _, conn := range bystanders {
		r.send(conn, "b")
		r.expect(conn, "ab")
	}
	if panics := r.Stats().Panics; panics != 1 {
		t.Fatalf("counted %d panics", panics)
	}
}

func TestClosedConnNeverReachesItsSuccessor(t *testing.T) {
	r := start(t, 10)
	first := r.dial("a")
	r.expect(first, "a")
	stale := <-r.opened
	first.Close()
	r.eventually("the socket closes", func() bool { return r.Stats().Sockets == 0 })

	second := r.dial("b")
	r.expect(second, "b")
	done := make(chan struct{})
	stale.Post(func() {
		stale.handler.(*echo).say("someone else's mail")
		stale.Close()
		stale.Post(func() { close(done) })
	})
	<-done
	r.send(second, "c")
	r.expect(second, "c")
}

func TestNewcomersAreTurnedAwayAtTheLimit(t *testing.T) {
	r := start(t, 1)
	first := r.dial("a")
	r.expect(first, "a")
	r.expect(r.dial(""), "full")
	first.Close()
	r.eventually("the place is free", func() bool { return r.Stats().Sockets == 0 })
	r.expect(r.dial("b"), "b")
}

func TestAlarmFollowsTheClock(t *testing.T) {
	r := start(t, 10)
	conn := r.dial("A")
	r.expect(conn, "A")
	r.clock.Advance(time.Minute - Tick)
	r.send(conn, "x")
	r.expect(conn, "x")
	r.clock.Advance(2 * Tick)
	r.expect(conn, "ring")
}

func TestHandlerHearsOfTheEndBeforeThePeer(t *testing.T) {
	r := start(t, 10)
	conn := r.dial("a")
	r.expect(conn, "a")
	c, open := <-r.opened, make(chan int, 1)
	c.Post(func() {
		c.Handler().(*echo).closed = func() { open <- int(r.Stats().Sockets) }
		c.Close()
	})
	if r.expectEnd(conn); <-open != 1 {
		t.Fatal("the socket was closed first")
	}
}

func TestHandOffAndBack(t *testing.T) {
	r := start(t, 10)
	conn := r.dial("Hone")
	handed, err := r.Handed().Accept()
	if err != nil {
		t.Fatal(err)
	}
	r.send(conn, "two")
	r.expect(handed, "onetwo")
	if err := handed.(*HandedConn).HandBack([]byte("three")); err != nil {
		t.Fatal(err)
	}
	r.send(conn, "four")
	r.expect(conn, "threefour")
	if sockets := r.Stats().Sockets; sockets != 1 {
		t.Fatalf("counted %d sockets", sockets)
	}
}

func TestDrainLetsHandlersSayGoodbye(t *testing.T) {
	r := start(t, 10)
	conn := r.dial("a")
	r.expect(conn, "a")
	r.Drain(context.Background())
	r.expect(conn, "bye")
	r.expectEnd(conn)
}
