package e2e

import (
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// backEnd is the services that make relays a cluster.
type backEnd struct{ redis, postgres, bucket *servicetest.Service }

func startBackEnd(t *testing.T, redis *servicetest.Service) backEnd {
	return backEnd{redis, servicetest.Postgres(t), servicetest.S3(t)}
}

func (b backEnd) settings() []string {
	return slices.Concat(b.redis.Env(), b.postgres.Env(), b.bucket.Env(), []string{"HIGH_RAM_THRESHOLD_PERCENT=100"})
}

func (b backEnd) startNodes(t *testing.T, n int) (nodes []*server) {
	for range n {
		nodes = append(nodes, start(t, b.settings()...))
	}
	return nodes
}

func TestRulesHoldAcrossNodes(t *testing.T) {
	t.Parallel()
	back := startBackEnd(t, servicetest.RedisCluster(t))
	nodes := back.startNodes(t, 3)
	on := func(t *testing.T, node int, who *client.Identity) phone {
		p := nodes[node].join(who)
		p.t = t
		return p
	}
	pair := func(t *testing.T) (a, b phone) {
		a, b = on(t, 0, client.NewIdentity()), on(t, 1, client.NewIdentity())
		b.quiet()
		return a, b
	}

	t.Run("order, with a file and typing in between", func(t *testing.T) {
		a, b := pair(t)
		file := `{"d":"` + strings.Repeat("x", proto.MinFile) + `"}`
		must(t, a.SendJSON(map[string]string{"type": "TYPING_STATUS", "recipient_id": b.ID.String(), "status": "typing"}))
		b.expect("PEER_TYPING_STATUS")
		a.tell(b.ID, "before", file, "after")
		b.hear(a.ID, "before")
		offer := b.expect("FILE_OFFER")
		b.hear(a.ID, "after")
		if got := nodes[2].fetch(http.StatusOK, b.downloadPath(offer)); got != file {
			t.Fatalf("another node served %d other bytes", len(got))
		}
	})
	t.Run("group", func(t *testing.T) {
		a, b := pair(t)
		c, away, long := on(t, 0, client.NewIdentity()), client.NewIdentity(), strings.Repeat("x", 8<<10)
		must(t, a.Broadcast([]proto.ID{b.ID, c.ID, away.ID}, long, ""))
		a.settle()
		for _, member := range []phone{b, c, on(t, 2, away)} {
			member.hear(a.ID, long)
		}
	})
	t.Run("unconfirmed mail follows the newest socket and returns", func(t *testing.T) {
		a, older := pair(t)
		older.Mute.Store(true)
		a.tell(older.ID, "one")
		newer := on(t, 2, older.Identity)
		newer.hear(a.ID, "one") // until then the other nodes may not know of the login
		a.tell(older.ID, "two")
		newer.hear(a.ID, "two")
		newer.leave()
		a.tell(older.ID, "three")
		older.Mute.Store(false)
		older.hear(a.ID, "one", "three")
		older.quiet()
	})
	t.Run("a fifth socket closes the oldest", func(t *testing.T) {
		_, oldest := pair(t)
		for _, node := range []int{0, 2, 0, 2} {
			on(t, node, oldest.Identity).quiet()
		}
		if code := oldest.ended(); code != frame.Normal {
			t.Fatalf("closed with %d", code)
		}
	})
	t.Run("nuke", func(t *testing.T) {
		a, b := pair(t)
		must(t, a.SendJSON(map[string]string{"type": "NUKE_RECIPIENT", "recipient_id": b.ID.String(), "nuke_envelope": "gone"}))
		a.settle()
		other := on(t, 2, client.NewIdentity())
		other.tell(b.ID, "blocked")
		other.expect("ERROR")
		b.hear(a.ID, "gone")
		must(t, b.SendJSON(map[string]string{"type": "ACK_NUKE"}))
		b.expect("STATUS")
		other.tell(b.ID, "open")
		b.hear(other.ID, "open")
	})
	t.Run("a node that stops hands its users' mail over", func(t *testing.T) {
		a, b := pair(t)
		a.tell(b.ID, "unconfirmed")
		must(t, nodes[1].signal(syscall.SIGTERM))
		a.tell(b.ID, "later")
		on(t, 2, b.Identity).hear(a.ID, "unconfirmed", "later")
	})
}

func TestAStoppingNodeShedsItsSocketsInSteps(t *testing.T) {
	t.Parallel()
	nodes := startBackEnd(t, servicetest.Redis(t)).startNodes(t, 2)
	const sockets, perSecond = 2000, 5000
	phones := make([]phone, sockets)
	// Side by side, so that the first are not found dead before the last have come.
	var logins errgroup.Group
	logins.SetLimit(32)
	for i := range phones {
		p := nodes[0].dial(client.NewIdentity())
		phones[i] = p
		logins.Go(func() error { return p.Login(p.Identity) })
	}
	must(t, logins.Wait())
	nodes[0].awaitHealth("ready", "")
	signalled := time.Now()
	must(t, nodes[0].process.Process.Signal(syscall.SIGTERM))
	for _, p := range phones {
		if code := p.ended(); code != frame.GoingAway {
			t.Fatalf("closed with %d", code)
		}
	}
	// A lower bound, which no slow machine can break. The first step is taken at once.
	if took, least := time.Since(signalled), sockets*time.Second/perSecond*3/4; took < least {
		t.Fatalf("all sockets were sent away within %v", took)
	}
	must(t, nodes[0].process.Wait())
}

// awaitHealth waits until /readyz gives this verdict, and names this cause.
func (s *server) awaitHealth(verdict, cause string) {
	s.t.Helper()
	servicetest.Eventually(s.t, "/readyz says "+verdict, func() bool {
		response, err := http.Get(s.adminURL + "/readyz")
		must(s.t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(s.t, err)
		return strings.HasPrefix(string(text), verdict) && strings.Contains(string(text), cause)
	})
}

// wanderer is a recipient who checks that numbered mail comes in order, with repeats only across sockets.
type wanderer struct {
	phone
	next, lastOnSocket int
}

func (w *wanderer) moveTo(s *server) {
	if w.Conn != nil {
		w.reset()
	}
	w.phone, w.lastOnSocket = s.join(w.Identity), -1
}

func (w *wanderer) readUntil(count int) {
	w.t.Helper()
	for w.next < count {
		n, err := strconv.Atoi(w.expect("NEW_MESSAGE").Envelope)
		if err != nil || n > w.next || n <= w.lastOnSocket {
			w.t.Fatalf("got %d after %d on this socket, with %d due (%v)", n, w.lastOnSocket, w.next, err)
		}
		w.lastOnSocket, w.next = n, max(w.next, n+1)
	}
}

func TestUsersHopWhileANodeDiesAndRedisRestarts(t *testing.T) {
	t.Parallel()
	back := startBackEnd(t, servicetest.RedisCluster(t))
	nodes := back.startNodes(t, 3)
	sender, sent := nodes[0].newcomer(), 0
	send := func(to proto.ID, count int) {
		for range count {
			must(t, sender.Send(to, strconv.Itoa(sent), "text"))
			sent++
		}
	}
	w := &wanderer{phone: phone{Identity: client.NewIdentity()}}
	hop := func(rounds int, nodes ...*server) {
		for round := range rounds {
			send(w.ID, 5)
			w.moveTo(nodes[round%len(nodes)])
			send(w.ID, 5)
			sender.settle()
			sender = nodes[round/2%len(nodes)].join(sender.Identity)
			w.readUntil(sent - 3)
		}
	}
	hop(18, nodes...)

	sender = nodes[0].join(sender.Identity)
	w.moveTo(nodes[2])
	w.readUntil(sent)
	send(w.ID, 5)
	sender.settle()
	_ = nodes[2].signal(syscall.SIGKILL)
	hop(4, nodes[1], nodes[0])
	w.moveTo(nodes[1])
	sender = nodes[0].join(sender.Identity)
	w.readUntil(sent)

	nodes[0].awaitHealth("ready", "")
	back.redis.Kill()
	nodes[0].awaitHealth("degraded", "Redis")
	send(w.ID, 5)
	w.readUntil(sent)

	back.redis.Start()
	nodes[2].run()
	for _, node := range nodes {
		node.awaitHealth("ready", "")
	}
	hop(9, nodes...)
	w.readUntil(sent)
	if m, err := sender.Next(time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the sender was told %s (%v)", m.Raw, err)
	}
}
