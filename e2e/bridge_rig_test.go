package e2e

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// site is a relay whose key is known before it starts.
type site struct {
	*server
	key    string
	tokens map[proto.ID]string
}

func newSite(t *testing.T, settings ...string) *site {
	t.Helper()
	return siteOf(prepare(t, settings...))
}

func siteOf(s *server) *site {
	public, private, _ := ed25519.GenerateKey(nil)
	s.env = append(s.env, fmt.Sprintf("RELAY_ATTESTATION_KEY=%x", private), "WK_HTTP_RATE_PER_MIN=10000")
	return &site{s, fmt.Sprintf("%x", public), map[proto.ID]string{}}
}

// newCluster returns the first node of a cluster.
func newCluster(t *testing.T) *site {
	t.Helper()
	return newSite(t, startBackEnd(t, servicetest.Redis(t)).settings()...)
}

// sibling returns another node with the settings that this one has by now.
func (s *site) sibling() *site {
	node := &site{prepare(s.t), s.key, s.tokens}
	node.env = slices.Concat(s.env, node.env)
	return node
}

// entry is how a relay that dials this one lists it.
func (s *site) entry() string { return s.key + "@" + s.url }

func (s *site) list(peers ...string) *site {
	s.env = append(s.env, "WK_BRIDGE_PEERS="+strings.Join(peers, ","))
	return s
}

// admit logs in with the token that this relay has given the identity.
func (s *site) admit(who *client.Identity) phone {
	s.t.Helper()
	here := *who
	here.Token = s.tokens[who.ID]
	p := s.join(&here)
	s.tokens[who.ID] = here.Token
	return p
}

// resident is a new user whose claim the linked peers have, and who is owed no mail.
func (s *site) resident() phone {
	s.t.Helper()
	p := s.admit(client.NewIdentity())
	p.quiet()
	p.confirm()
	return p
}

func (s *site) awaitLog(text string, times int) {
	s.t.Helper()
	servicetest.Eventually(s.t, fmt.Sprintf("the log says %q %d times", text, times), func() bool {
		return strings.Count(s.log.String(), text) >= times
	})
}

func (s *site) awaitLinks(times int) { s.awaitLog("a bridge is up", times) }

func (s *site) links() int { return strings.Count(s.log.String(), "a bridge is up") }

// linkedPair runs two relays, of which the first dials the second through a cable.
func linkedPair(t *testing.T, settings ...string) (a, b *site, c *cable) {
	t.Helper()
	a, b = newSite(t, settings...), newSite(t, settings...)
	c = layCable(t, b.addr)
	b.list(a.key).run()
	a.list(b.key + "@" + c.url).run()
	a.awaitLinks(1)
	b.awaitLinks(1)
	return a, b, c
}

// threeSites runs a mesh. The first two dial each other, and nobody dials the third.
func threeSites(t *testing.T) []*site {
	t.Helper()
	a, b, c := newSite(t), newSite(t), newSite(t)
	all := []*site{a.list(a.entry(), b.entry(), c.key), b.list(a.entry(), c.key), c.list(a.entry(), b.entry())}
	for _, s := range all {
		s.run()
	}
	for _, s := range all {
		s.awaitLinks(2)
	}
	return all
}

// cable passes TCP to a relay, and can be made to fail.
type cable struct {
	url string
	// sent counts the bytes towards the relay. From stallAt on, unless that is 0, they are dropped.
	sent, stallAt atomic.Int64
	// deaf drops the relay's answers.
	deaf atomic.Bool
	// fuses are the bytes left, towards the relay and from it, until the opposite direction fails.
	fuses [2]atomic.Int64
	// pause is the nanoseconds that each piece takes on its way to the relay.
	pause atomic.Int64

	mu        sync.Mutex
	to        string
	unplugged bool
	conns     []net.Conn
}

func layCable(t *testing.T, to string) *cable {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c := &cable{url: "ws://" + listener.Addr().String(), to: to}
	t.Cleanup(func() {
		listener.Close()
		c.cut()
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			c.connect(near)
		}
	}()
	return c
}

func (c *cable) connect(near net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unplugged {
		near.Close()
		return
	}
	far, err := net.Dial("tcp", c.to)
	if err != nil {
		near.Close()
		return
	}
	c.conns = append(c.conns, near, far)
	go passOn(near, far, func(n int) bool {
		time.Sleep(time.Duration(c.pause.Load()))
		if burn(&c.fuses[0], n) {
			c.deaf.Store(true)
		}
		return c.sent.Add(int64(n)) < c.stallAt.Load() || c.stallAt.Load() == 0
	})
	go passOn(far, near, func(n int) bool {
		if burn(&c.fuses[1], n) {
			c.stallAt.Store(c.sent.Load())
		}
		return !c.deaf.Load()
	})
}

// lastWords returns an envelope in whose middle the opposite direction fails, so that its answer is lost
// and no earlier one. A link is never surely at rest: it follows its mail with an empty batch.
func (c *cable) lastWords() string {
	const size = 20 << 10
	c.fuses[0].Store(size / 2)
	c.fuses[1].Store(size / 2)
	return strings.Repeat("x", size)
}

// burn tells whether these bytes have finished a fuse.
func burn(fuse *atomic.Int64, n int) bool {
	left := fuse.Add(-int64(n))
	return left <= 0 && left > -int64(n)
}

func passOn(from, to net.Conn, passes func(n int) bool) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if n > 0 && passes(n) {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (c *cable) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		conn.Close()
	}
	c.unplugged, c.conns = true, nil
}

// moveTo sends new connections to another relay.
func (c *cable) moveTo(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.to = addr
}

func (c *cable) mend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplugged = false
	c.fuses[0].Store(0)
	c.fuses[1].Store(0)
	c.stallAt.Store(0)
	c.deaf.Store(false)
}

// chatter sends numbered messages at a pace that the flood guard allows, until it is stopped.
func (p phone) chatter(to proto.ID) (stop func() []string) {
	return p.countedChatter(to, new(atomic.Int64))
}

func (p phone) countedChatter(to proto.ID, count *atomic.Int64) (stop func() []string) {
	stopped, result := make(chan struct{}), make(chan []string, 1)
	go func() {
		var sent []string
		defer func() { result <- sent }()
		for pace := time.Tick(12 * time.Millisecond); ; {
			select {
			case <-stopped:
				return
			case <-pace:
			}
			envelope := fmt.Sprint(len(sent))
			if p.Send(to, envelope, "text") != nil {
				return
			}
			sent = append(sent, envelope)
			count.Add(1)
		}
	}()
	return func() []string {
		close(stopped)
		sent := <-result
		p.settle()
		return sent
	}
}

// refusedBy tells whether a message to a user gets an ERROR.
func (p phone) refusedBy(to proto.ID, envelope string) bool {
	p.t.Helper()
	p.tell(to, envelope)
	p.tell(p.ID, "marker")
	m, err := p.Next(patience)
	must(p.t, err)
	if m.Type == "ERROR" {
		p.hear(p.ID, "marker")
	}
	return m.Type == "ERROR"
}

// repeat calls step until it returns false, or stop is called, which interrupts it and waits.
func repeat(interrupt func(), step func() bool) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() && step() {
			continue
		}
	})
	return func() {
		stopped.Store(true)
		interrupt()
		running.Wait()
	}
}

// stayAwake answers pings until it is stopped. No message may come meanwhile.
func (p phone) stayAwake() (stop func()) {
	return repeat(func() {}, func() bool {
		m, err := p.Next(20 * time.Millisecond)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			p.t.Errorf("want silence, got %.200s (%v)", m.Raw, err)
			return false
		}
		return true
	})
}

// clusterAndSingle runs two nodes, and a lone relay that dials the first through a cable.
func clusterAndSingle(t *testing.T, back backEnd) (linked, other, single *site, c *cable) {
	t.Helper()
	single = newSite(t)
	linked = newSite(t, back.settings()...).list(single.key)
	other = linked.sibling()
	linked.run()
	other.run()
	c = layCable(t, linked.addr)
	single.list(linked.key + "@" + c.url).run()
	linked.awaitLinks(1)
	return linked, other, single, c
}

// alsoLogInAt moves a user's home to another relay, while this socket answers the probe and so stays open.
func (p phone) alsoLogInAt(s *site) phone {
	p.t.Helper()
	defer p.stayAwake()()
	second := s.admit(p.Identity)
	second.quiet()
	second.confirm()
	return second
}
