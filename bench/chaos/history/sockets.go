package history

import "fmt"

// checkTakeovers finds mail that went to a socket while a newer one is known to have been open.
func (c *checker) checkTakeovers() {
	openUntil := make([]Time, len(c.h.Sockets))
	for _, b := range c.h.Batches {
		if b.Receipted != 0 {
			openUntil[b.Socket] = b.Sent
		}
	}
	rivals := make([][]SocketID, len(c.h.Sockets))
	for id, s := range c.h.Sockets {
		for _, other := range c.socketsOf[s.User] {
			if dialled := c.h.Sockets[other].Dialled; dialled > s.Welcomed && (s.Ended == 0 || dialled < s.Ended) {
				rivals[id] = append(rivals[id], other)
			}
		}
	}
	for _, a := range c.h.Arrivals {
		d := delivery{a.Message, c.h.Sockets[a.Socket].User}
		for _, newer := range rivals[a.Socket] {
			if a.At >= openUntil[newer] || c.fateOf(d) == nil {
				continue
			}
			_, b := c.message(a.Message)
			if since := c.h.Sockets[newer].Welcomed; b.Sent > since+notice && !c.during(since, a.At, TierDown) {
				c.breach(Misrouted, "it belonged on "+c.describe(newer), d)
				break
			}
		}
	}
}

// checkWindows finds sockets that were sent more than they may have unconfirmed.
func (c *checker) checkWindows() {
	type window struct {
		mail    []*Arrival
		bytes   int
		overrun bool
	}
	windows := make([]window, len(c.h.Sockets))
	for i := range c.h.Arrivals {
		a := &c.h.Arrivals[i]
		w := &windows[a.Socket]
		if w.overrun || c.fateOf(delivery{a.Message, c.h.Sockets[a.Socket].User}) == nil || c.h.Messages[a.Message].File {
			continue
		}
		for len(w.mail) > 0 && w.mail[0].Confirmed != 0 && w.mail[0].Confirmed <= a.At {
			w.bytes -= int(w.mail[0].Size)
			w.mail = w.mail[1:]
		}
		w.mail, w.bytes = append(w.mail, a), w.bytes+int(a.Size)
		if w.overrun = len(w.mail) > 1 && w.bytes > maxUnconfirmed; w.overrun {
			c.breach(Overrun, fmt.Sprintf("%d bytes in %d messages at %s on %s", w.bytes, len(w.mail), stamp(a.At), c.describe(a.Socket)))
		}
	}
}

func (c *checker) checkIdleSockets() {
	for id, s := range c.h.Sockets {
		switch {
		case s.Silence > idlePing+jitter:
			c.breach(Neglected, fmt.Sprintf("no ping for %s on %s", stamp(s.Silence), c.describe(SocketID(id))))
		case s.Idle && s.Ended-s.Welcomed > idlePing+idleClose+jitter:
			c.breach(Neglected, "no answer ever came from "+c.describe(SocketID(id)))
		}
	}
}
