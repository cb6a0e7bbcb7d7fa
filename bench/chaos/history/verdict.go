package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Kind is a way of breaking the delivery rules.
type Kind string

// The breaches, in the order of the rules.
const (
	Lost         Kind = "lost"         // 1, 3, 5: accepted mail that its recipient never confirmed
	Repeated     Kind = "repeated"     // 1: sent twice on one socket
	Misdelivered Kind = "misdelivered" // to the wrong user, under the wrong name, or altered
	Reordered    Kind = "reordered"    // 2
	Misrouted    Kind = "misrouted"    // 4: sent to an older socket
	Stuck        Kind = "stuck"        // 4: withheld from an open socket until the next login
	TurnedAway   Kind = "turned away"  // 5: refused while nothing was full or down
	Overrun      Kind = "overrun"      // 6: too much unconfirmed mail on a socket
	Neglected    Kind = "neglected"    // 7: an idle socket that was not pinged, or not closed
)

var kinds = []Kind{Lost, Reordered, Misdelivered, Repeated, Misrouted, Stuck, TurnedAway, Overrun, Neglected}

// maxExamples is how many breaches of each kind are described.
const maxExamples = 5

// Verdict is the outcome of Check. From Due on, a broadcast counts once for each recipient.
type Verdict struct {
	Messages  int `json:"messages"`
	Files     int `json:"files"`
	Sockets   int `json:"sockets"`
	Due       int `json:"due"`
	Delivered int `json:"delivered"`

	// What the rules allow.
	Unreceipted  int `json:"missing_without_receipt"`
	Refused      int `json:"missing_after_error"`
	CrashWindow  int `json:"lost_in_crash_window"`
	RepeatedAway int `json:"repeated_on_another_socket"`
	Late         int `json:"overtaken_in_outage"`

	Errors   map[string]int `json:"errors"`
	Breaches map[Kind]int   `json:"breaches"`
	Examples []string       `json:"examples"`
}

// Total counts the breaches of all kinds.
func (v Verdict) Total() (n int) {
	for _, count := range v.Breaches {
		n += count
	}
	return n
}

func (v Verdict) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d messages (%d files) over %d sockets: %d deliveries due, %d confirmed\n\nbreaches\n",
		v.Messages, v.Files, v.Sockets, v.Due, v.Delivered)
	row := func(count int, label string) { fmt.Fprintf(&text, "%9d  %s\n", count, label) }
	for _, kind := range kinds {
		row(v.Breaches[kind], string(kind))
	}
	text.WriteString("\nwithin the rules\n")
	row(v.CrashWindow, "live mail lost in a crash's 5 s window")
	row(v.RepeatedAway, "repeated on another socket")
	row(v.Late, "overtook mail in an unreachable tier")
	row(v.Unreceipted, "missing, with no receipt")
	row(v.Refused, "missing, after an ERROR")
	for _, message := range slices.Sorted(maps.Keys(v.Errors)) {
		row(v.Errors[message], fmt.Sprintf("ERROR %q", message))
	}
	for _, example := range v.Examples {
		fmt.Fprintf(&text, "\n%s\n", example)
	}
	return text.String()
}

// breach counts one, and describes the first few together with the deliveries that they concern.
func (c *checker) breach(kind Kind, what string, concerned ...delivery) {
	if c.Breaches[kind]++; c.Breaches[kind] > maxExamples {
		return
	}
	lines := []string{fmt.Sprintf("%s: %s", kind, what)}
	for _, d := range concerned {
		m, b := c.message(d.message)
		lines = append(lines, fmt.Sprintf("message %d (%d bytes, %d recipients) for user %d: sent %s, receipt %s, %d errors in its batch, on %s",
			d.message, m.Size, len(m.To), d.to, stamp(b.Sent), stamp(b.Receipted), len(b.Errors), c.describe(b.Socket)))
		for _, a := range c.h.Arrivals {
			if a.Message == d.message && c.h.Sockets[a.Socket].User == d.to {
				lines = append(lines, fmt.Sprintf("  read %s, confirmed %s, on %s", stamp(a.At), stamp(a.Confirmed), c.describe(a.Socket)))
			}
		}
	}
	if len(concerned) > 0 {
		lines = append(lines, c.surroundings(concerned[0])...)
	}
	c.Examples = append(c.Examples, strings.Join(lines, "\n  "))
}

// surroundings lists the recipient's sockets and the faults around the time of sending.
func (c *checker) surroundings(d delivery) (lines []string) {
	_, b := c.message(d.message)
	from, until := b.Sent-recovery, b.Sent+2*recovery
	for _, id := range c.socketsOf[d.to] {
		if s := c.h.Sockets[id]; s.Dialled < until && (s.Ended == 0 || s.Ended > from) {
			lines = append(lines, "recipient had "+c.describe(id))
		}
	}
	for _, f := range c.h.Faults {
		if f.Start < until && f.End > from {
			lines = append(lines, fmt.Sprintf("fault %s from %s to %s", f.Name, stamp(f.Start), stamp(f.End)))
		}
	}
	return lines
}

func (c *checker) describe(id SocketID) string {
	s := c.h.Sockets[id]
	return fmt.Sprintf("socket %d (user %d, node %d, %s to %s)", id, s.User, s.Node, stamp(s.Welcomed), stamp(s.Ended))
}

func stamp(t Time) string {
	if t == 0 {
		return "never"
	}
	return fmt.Sprintf("%.3fs", float64(t)/float64(time.Second))
}
