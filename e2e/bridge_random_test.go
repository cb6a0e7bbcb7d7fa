package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

var (
	roamSeed     = flag.Uint64("roam.seed", 1, "chooses what happens in TestUsersRoamAMeshWhoseLinksFail")
	roamEpisodes = flag.Int("roam.episodes", 8, "how much happens in it")
	roamCluster  = flag.Bool("roam.cluster", false, "gives its first relay a second node")
)

// party is roamers who write numbered messages to each other. It is safe for concurrent use.
type party struct {
	t       *testing.T
	roamers []*roamer

	mu    sync.Mutex
	flows map[[2]string]*flow // by sender and recipient
	// lenient lets mail be overtaken, as it may be while a user moves and a link is down.
	lenient bool
}

// flow is the messages of one sender to one recipient.
type flow struct {
	sent int
	// All below whole have been heard, and so have those in early.
	whole int
	early map[int]bool
}

func (p *party) flowLocked(from, to string) *flow {
	key := [2]string{from, to}
	if p.flows[key] == nil {
		p.flows[key] = &flow{early: map[int]bool{}}
	}
	return p.flows[key]
}

func (p *party) next(from, to proto.ID) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flowLocked(from.String(), to.String())
	f.sent++
	return strconv.Itoa(f.sent - 1)
}

func (p *party) hear(to proto.ID, m client.Incoming) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flowLocked(m.SenderID, to.String())
	switch n, err := strconv.Atoi(m.Envelope); {
	case p.t.Failed():
	case err != nil:
		p.t.Errorf("%.8s got %s", to, m.Raw)
	case n < f.whole || f.early[n]:
		p.t.Errorf("%.8s got message %d from %.8s twice", to, n, m.SenderID)
	case n > f.whole && !p.lenient:
		p.t.Errorf("%.8s got message %d from %.8s before %d", to, n, m.SenderID, f.whole)
	default:
		for f.early[n] = true; f.early[f.whole]; f.whole++ {
			delete(f.early, f.whole)
		}
	}
}

// catchUp waits until all that has been sent, and a few more, have been heard.
func (p *party) catchUp(more int) {
	goals := map[[2]string]int{}
	p.mu.Lock()
	for key, f := range p.flows {
		goals[key] = f.sent + more
	}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for key := range goals {
			p.t.Logf("%.8s lacks message %d from %.8s", key[1], p.flows[key].whole, key[0])
		}
	}()
	servicetest.Eventually(p.t, "nothing is missing", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.DeleteFunc(goals, func(key [2]string, goal int) bool { return p.flows[key].whole >= goal })
		return len(goals) == 0 || p.t.Failed()
	})
	if p.t.Failed() {
		p.t.FailNow()
	}
}

// progress is for the log of a failure.
func (p *party) progress(to *roamer) (text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, from := range p.roamers {
		if from != to {
			f := p.flowLocked(from.who.ID.String(), to.who.ID.String())
			text += fmt.Sprintf("%d of %d from %.8s, ", f.whole, f.sent, from.who.ID)
		}
	}
	return text + time.Now().Format("at 05.000")
}

func (p *party) excuse(lenient bool) {
	p.t.Logf("mail may be overtaken: %v", lenient)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lenient = lenient
}

// roamer hears a message only in answering the ping behind it, so the relays owe it no repeat.
type roamer struct {
	*party
	who              *client.Identity
	at               int
	phone            phone
	reading, writing func() // each stops one
}

func (r *roamer) arrive(s *site) {
	conn := s.admit(r.who)
	r.phone = conn
	r.reading = repeat(func() {
		_ = conn.NetConn().SetReadDeadline(time.Now())
	}, r.reader(conn))
	pace := time.Tick(50 * time.Millisecond)
	r.writing = repeat(func() {}, func() bool {
		<-pace
		for _, other := range r.roamers {
			if other != r && conn.Send(other.who.ID, r.next(r.who.ID, other.who.ID), "text") != nil {
				r.t.Errorf("%.8s has lost a socket that was alive", r.who.ID)
				return false
			}
		}
		return true
	})
}

func (r *roamer) reader(conn phone) (step func() bool) {
	input := io.MultiReader(bytes.NewReader(conn.Buffered()), conn.NetConn())
	var unconfirmed []client.Incoming
	return func() bool {
		f, err := ws.ReadFrame(input)
		switch {
		case err != nil:
			return false
		case f.Header.OpCode == ws.OpText:
			m := client.Incoming{Raw: f.Payload}
			_ = json.Unmarshal(f.Payload, &m) // or else it has no number
			unconfirmed = append(unconfirmed, m)
		case f.Header.OpCode == ws.OpPing:
			for _, m := range unconfirmed {
				r.hear(r.who.ID, m)
			}
			unconfirmed, err = nil, conn.WriteFrame(ws.OpPong, true, f.Payload)
		}
		return err == nil
	}
}

// depart leaves the socket open and silent, or ends it.
func (r *roamer) depart(silently bool) {
	r.writing()
	r.reading()
	if !silently {
		must(r.t, r.phone.NetConn().(*net.TCPConn).CloseWrite())
	}
}

func TestUsersRoamAMeshWhoseLinksFail(t *testing.T) {
	t.Parallel()
	dice := rand.New(rand.NewPCG(*roamSeed, 0))
	sites := []*site{newSite(t), newSite(t), newSite(t)}
	if *roamCluster {
		sites[0] = newCluster(t)
	}
	var cables []*cable // each from one relay to the next
	for i, s := range sites {
		next, last := sites[(i+1)%3], sites[(i+2)%3]
		cables = append(cables, layCable(t, next.addr))
		s.list(next.key+"@"+cables[i].url, last.key).run()
	}
	for _, s := range sites {
		s.awaitLinks(2)
	}
	if *roamCluster { // the new node has no link
		sites = append(sites, sites[0].sibling().list(sites[1].key, sites[2].key))
		sites[3].run()
	}
	p := &party{t: t, flows: map[[2]string]*flow{}}
	for i := range 4 {
		p.roamers = append(p.roamers, &roamer{party: p, who: client.NewIdentity(), at: i % 3})
	}
	for _, r := range p.roamers {
		r.arrive(sites[r.at])
		defer r.depart(true)
	}
	dawdle := func(most int) { time.Sleep(time.Duration(dice.IntN(most)) * time.Millisecond) }
	move := func() {
		for _, i := range dice.Perm(len(p.roamers))[:1+dice.IntN(3)] {
			r, silently := p.roamers[i], dice.IntN(3) == 0
			r.depart(silently)
			r.at = (r.at + dice.IntN(len(sites))) % len(sites)
			t.Logf("%.8s goes to relay %d, silently: %v; %s", r.who.ID, r.at, silently, p.progress(r))
			dawdle(60)
			r.arrive(sites[r.at])
		}
	}
	cut := func(meanwhile func()) {
		i := dice.IntN(3)
		t.Logf("the link from relay %d fails", i)
		ends := []*site{sites[i], sites[(i+1)%3]}
		links := []int{ends[0].links(), ends[1].links()}
		if dice.IntN(2) == 0 {
			cables[i].deaf.Store(true)
		} else {
			cables[i].stallAt.Store(cables[i].sent.Load())
		}
		dawdle(150)
		cables[i].cut()
		meanwhile()
		dawdle(300)
		cables[i].mend()
		for j, end := range ends {
			end.awaitLinks(links[j] + 1)
		}
	}

	for range *roamEpisodes {
		p.catchUp(2) // which also keeps mail from using up its hops
		switch dice.IntN(4) {
		case 0:
			cut(func() {})
		case 1:
			p.excuse(true)
			cut(move)
			p.catchUp(2)
			p.catchUp(2)
			p.excuse(false)
		default:
			move()
		}
	}
	for _, r := range p.roamers {
		r.writing()
	}
	p.catchUp(0)
}
