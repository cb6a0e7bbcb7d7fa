//go:build linux

package crowd

import (
	"time"

	"wiltkey-relay/bench/chaos/history"
)

// Mishap is something that befalls phones.
type Mishap string

// The mishaps. Each lasts for a time that differs from phone to phone.
const (
	Reset    Mishap = "reset"    // the socket is reset, and the phone redials at once
	Leave    Mishap = "leave"    // the socket is closed in good order, and the phone stays away
	Silence  Mishap = "silence"  // nothing passes, and the relay is not told, while the phone redials
	Stall    Mishap = "stall"    // the phone does not read, and then goes on
	Mute     Mishap = "mute"     // it reads, and answers pings only at the end
	Forget   Mishap = "forget"   // it reads without answering, and then dies with what it has read
	Takeover Mishap = "takeover" // it opens more sockets, sends on all, and then keeps any one
)

// Mishaps lists them all.
var Mishaps = []Mishap{Reset, Leave, Silence, Stall, Mute, Forget, Takeover}

// Strike visits a mishap on a share of the phones, for up to longest. It does not wait for the end.
func (c *Crowd) Strike(mishap Mishap, share float64, longest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Now()
	c.record.Faults = append(c.record.Faults, history.Fault{Name: string(mishap), Start: now, End: now + longest})
	for _, user := range c.random.Perm(c.opts.Users)[:max(1, int(share*float64(c.opts.Users)))] {
		p, until := c.phones[user], now+longest/10+time.Duration(c.random.Int64N(int64(longest)*9/10))
		switch mishap {
		case Takeover:
			p.wanted, p.wantedUntil = 2+user%2, until
		case Leave:
			p.wanted, p.wantedUntil = 0, until
		}
		for _, s := range p.sockets {
			switch mishap {
			case Reset:
				s.resetLocked()
			case Silence:
				s.deafUntil, s.doomed, s.diesAt = until, true, until
			case Stall:
				s.deafUntil = max(s.deafUntil, until)
			case Mute:
				s.muteUntil = max(s.muteUntil, until)
			case Forget:
				s.muteUntil, s.diesAt = forever, until
			}
		}
	}
}
