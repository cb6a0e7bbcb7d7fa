//go:build !race

// The race detector makes pools drop what they are given.

package e2e

import (
	"encoding/json"
	"io"
	"net"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/store/servicetest"
)

// silentPair sends one prepared message again and again, and allocates nothing itself.
type silentPair struct {
	from, to net.Conn
	message  []byte
	in, pong [512]byte
}

func (p *silentPair) exchange() error {
	if _, err := p.from.Write(p.message); err != nil {
		return err
	}
	for {
		if _, err := io.ReadFull(p.to, p.in[:2]); err != nil {
			return err
		}
		op, length := ws.OpCode(p.in[0]&0xf), int(p.in[1])
		if length == 126 {
			if _, err := io.ReadFull(p.to, p.in[:2]); err != nil {
				return err
			}
			length = int(p.in[0])<<8 | int(p.in[1])
		}
		if _, err := io.ReadFull(p.to, p.in[:length]); err != nil || op != ws.OpPing {
			return err
		}
		pong := append(append(p.pong[:0], 0x8a, 0x80|byte(length), 0, 0, 0, 0), p.in[:length]...)
		if _, err := p.to.Write(pong); err != nil {
			return err
		}
	}
}

func TestLiveMessagesAllocateNothing(t *testing.T) {
	s := prepare(t)
	clock := clockwork.NewFakeClockAt(time.Now())
	s.runInside(clock)
	// Sockets go to the two loops in turn, so these pairs lie both within a loop and across the two.
	phones := []phone{s.newcomer(), s.newcomer(), s.newcomer(), s.newcomer()}
	var pairs []*silentPair
	for _, route := range [][2]int{{0, 2}, {1, 0}} {
		from, to := phones[route[0]], phones[route[1]]
		text, err := json.Marshal(map[string]string{
			"type": "SEND_MESSAGE", "recipient_id": to.ID.String(), "content_type": "text", "envelope": `{"t":"text","d":"QUJD"}`,
		})
		must(t, err)
		must(t, to.NetConn().SetDeadline(time.Now().Add(patience)))
		pairs = append(pairs, &silentPair{from: from.NetConn(), to: to.NetConn(), message: ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(text)))})
	}

	// Each batch fills the flood guard and makes a ping due. Timers, which cost per second and not per
	// message, go off outside the count.
	const batches, messages = 20, 150
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	fewest := uint64(1 << 62)
	for range batches {
		clock.Advance(2 * time.Second)
		var before, after runtime.MemStats
		servicetest.Eventually(t, "the timers have run", func() bool {
			last := before.Mallocs
			runtime.ReadMemStats(&before)
			return before.Mallocs == last
		})
		for range messages {
			for _, pair := range pairs {
				must(t, pair.exchange())
			}
		}
		runtime.ReadMemStats(&after)
		fewest = min(fewest, after.Mallocs-before.Mallocs)
	}
	// The smallest batch leaves out the timers that ran late, and the pools' warming up.
	if fewest > 0 {
		t.Fatalf("%d messages made at least %d allocations", messages*len(pairs), fewest)
	}
}
