package history

import (
	"fmt"
	"slices"
	"time"
)

// The figures of the rules.
const (
	crashWindow    = 5 * time.Second
	maxUnconfirmed = 256 << 10
	idlePing       = 50 * time.Second
	idleClose      = 75 * time.Second
)

// What the rules leave open.
const (
	// notice is how long the relay may take to learn that a socket has come or gone.
	notice = 2 * time.Second
	// recovery is how long it may take to find that a service is back, or that there is room again.
	recovery = 5 * time.Second
	// jitter is how late the timers of an idle socket may be.
	jitter = 15 * time.Second
)

// delivery is a message that is due to one recipient.
type delivery struct {
	message MessageID
	to      UserID
}

// fate is what became of a delivery.
type fate struct {
	arrivals []int32 // into History.Arrivals, one for each socket
	kept     *Arrival
}

type checker struct {
	Verdict
	h         *History
	socketsOf map[UserID][]SocketID
	firstFate []int // for each message, where its recipients' fates begin
	fates     []fate
}

// Check holds a history against the delivery rules. It leaves h unchanged.
func Check(h *History) Verdict {
	c := &checker{h: h, socketsOf: map[UserID][]SocketID{}}
	c.Verdict = Verdict{Messages: len(h.Messages), Sockets: len(h.Sockets), Errors: map[string]int{}, Breaches: map[Kind]int{}}
	for _, kind := range kinds {
		c.Breaches[kind] = 0
	}
	for id, s := range h.Sockets {
		c.socketsOf[s.User] = append(c.socketsOf[s.User], SocketID(id))
	}
	for _, m := range h.Messages {
		c.firstFate = append(c.firstFate, c.Due)
		c.Due += len(m.To)
		if m.File {
			c.Files++
		}
	}
	c.fates = make([]fate, c.Due)

	c.checkArrivals()
	c.checkLosses()
	c.checkOrder()
	c.checkRefusals()
	c.checkTakeovers()
	c.checkWindows()
	c.checkIdleSockets()
	return c.Verdict
}

func (c *checker) message(id MessageID) (*Message, *Batch) {
	m := &c.h.Messages[id]
	return m, &c.h.Batches[m.Batch]
}

// fateOf returns nil for a delivery that is not due.
func (c *checker) fateOf(d delivery) *fate {
	if d.message < 0 || int(d.message) >= len(c.h.Messages) {
		return nil
	}
	i := slices.Index(c.h.Messages[d.message].To, d.to)
	if i < 0 {
		return nil
	}
	return &c.fates[c.firstFate[d.message]+i]
}

// during tells whether a fault with one of these effects, or the recovery from it, overlaps a period.
func (c *checker) during(from, until Time, effects ...Effect) bool {
	return slices.ContainsFunc(c.h.Faults, func(f Fault) bool {
		return f.Start <= until && from <= f.End+recovery && slices.Contains(effects, f.Effect)
	})
}

// checkArrivals finds what was misdelivered or repeated, and fills in the fates.
func (c *checker) checkArrivals() {
	for i := range c.h.Arrivals {
		a := &c.h.Arrivals[i]
		d := delivery{a.Message, c.h.Sockets[a.Socket].User}
		f := c.fateOf(d)
		if f == nil {
			c.breach(Misdelivered, fmt.Sprintf("message %d, read %s, was not meant for %s", a.Message, stamp(a.At), c.describe(a.Socket)))
			continue
		}
		m, b := c.message(a.Message)
		if a.Damaged || a.Size != m.Size || a.From != c.h.Sockets[b.Socket].User {
			c.breach(Misdelivered, fmt.Sprintf("came as %d bytes from user %d; damaged: %t", a.Size, a.From, a.Damaged), d)
		}
		again := c.arrivalOn(f, a.Socket) >= 0
		if !again {
			f.arrivals = append(f.arrivals, int32(i))
		}
		switch {
		case m.File: // offers are repeated at every takeover
		case again:
			c.breach(Repeated, "twice on "+c.describe(a.Socket), d)
		case len(f.arrivals) > 1:
			c.RepeatedAway++
		}
		if a.Confirmed != 0 && (f.kept == nil || a.Confirmed < f.kept.Confirmed) {
			f.kept = a
		}
	}
}

// arrivalOn returns the index of a delivery's first arrival on a socket, or -1.
func (c *checker) arrivalOn(f *fate, socket SocketID) int32 {
	for _, i := range f.arrivals {
		if c.h.Arrivals[i].Socket == socket {
			return i
		}
	}
	return -1
}

// checkLosses accounts for every delivery that was never confirmed.
func (c *checker) checkLosses() {
	spent := map[BatchID]int{} // each ERROR explains one message
	var inWindow [][]delivery
	explain := func(missing []delivery) bool {
		m, b := c.message(missing[0].message)
		if spent[m.Batch] == len(b.Errors) {
			return false
		}
		spent[m.Batch]++
		c.Refused += len(missing)
		return true
	}
	for id := range MessageID(len(c.h.Messages)) {
		missing := c.missing(id)
		switch _, b := c.message(id); {
		case len(missing) == 0:
		case b.Receipted == 0:
			c.Unreceipted += len(missing)
		case !slices.ContainsFunc(missing, func(d delivery) bool { return !c.inCrashWindow(d) }):
			inWindow = append(inWindow, missing) // ERRORs go first to what has no other excuse
		case !explain(missing):
			for _, d := range missing {
				if c.inCrashWindow(d) {
					c.CrashWindow++
				} else {
					c.breach(Lost, "accepted, and never confirmed", d)
				}
			}
		}
	}
	for _, missing := range inWindow {
		if !explain(missing) {
			c.CrashWindow += len(missing)
		}
	}
}

// missing counts the deliveries of a message that were made, and returns the others.
func (c *checker) missing(id MessageID) (missing []delivery) {
	for _, to := range c.h.Messages[id].To {
		d := delivery{id, to}
		kept := c.fateOf(d).kept
		if kept == nil {
			missing = append(missing, d)
			continue
		}
		c.Delivered++
		if c.h.Relogin != 0 && c.h.Sockets[kept.Socket].Dialled >= c.h.Relogin {
			c.breach(Stuck, "came only after one more login", d)
		}
	}
	return missing
}

// inCrashWindow tells whether a delivery can have been live mail, under 5 s old, on a node that crashed.
func (c *checker) inCrashWindow(d delivery) bool {
	return slices.ContainsFunc(c.socketsOf[d.to], func(id SocketID) bool { return c.crashedUnder(d, id) })
}

func (c *checker) crashedUnder(d delivery, socket SocketID) bool {
	m, b := c.message(d.message)
	s := c.h.Sockets[socket]
	written := b.Receipted // at the latest
	if i := c.arrivalOn(c.fateOf(d), socket); i >= 0 && (written == 0 || c.h.Arrivals[i].At < written) {
		written = c.h.Arrivals[i].At
	}
	if m.File || s.Dialled > written || s.Ended != 0 && s.Ended+notice < b.Sent {
		return false
	}
	return slices.ContainsFunc(c.h.Faults, func(f Fault) bool {
		return f.Effect == Crash && f.Node == s.Node && s.Dialled < f.End && b.Sent < f.End && f.Start < written+crashWindow
	})
}

func (c *checker) checkRefusals() {
	for _, b := range c.h.Batches {
		until := max(b.Sent, b.Receipted, c.endIfUnanswered(b))
		for _, text := range b.Errors {
			c.Errors[text]++
			if !c.during(b.Sent, until, Crash, TierDown, Refusing) {
				c.breach(TurnedAway, fmt.Sprintf("%q for mail sent %s on %s", text, stamp(b.Sent), c.describe(b.Socket)))
			}
		}
	}
}

func (c *checker) endIfUnanswered(b Batch) Time {
	if b.Receipted != 0 {
		return 0
	}
	return c.h.Sockets[b.Socket].Ended
}
