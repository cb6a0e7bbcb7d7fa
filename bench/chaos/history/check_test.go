package history

import (
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

const (
	ann, bob, eve UserID = 0, 1, 2
	size                 = 100
)

func at(seconds float64) Time { return Time(seconds * float64(time.Second)) }

// story writes a history in which ann, on socket 0, writes to bob, on socket 1.
type story struct{ History }

func newStory() *story {
	s := &story{}
	s.login(ann, 1)
	s.login(bob, 1)
	return s
}

func (s *story) login(user UserID, from float64) SocketID {
	s.Sockets = append(s.Sockets, Socket{User: user, Dialled: at(from), Welcomed: at(from) + 1})
	return SocketID(len(s.Sockets) - 1)
}

func (s *story) send(socket SocketID, count int, sent, receipted float64, errors ...string) {
	s.Batches = append(s.Batches, Batch{socket, at(sent), at(receipted), errors})
	for range count {
		s.Messages = append(s.Messages, Message{Batch: BatchID(len(s.Batches) - 1), Size: size, To: []UserID{bob}})
	}
}

func (s *story) read(socket SocketID, when, confirmed float64, messages ...MessageID) {
	for _, id := range messages {
		s.Arrivals = append(s.Arrivals, Arrival{Socket: socket, Message: id, From: ann, Size: size, At: at(when), Confirmed: at(confirmed)})
	}
}

func (s *story) fault(effect Effect, node int, from, until float64) {
	s.Faults = append(s.Faults, Fault{"test", effect, node, at(from), at(until)})
}

// counts is the figures of a verdict that are not 0.
type counts map[Kind]int

func summary(v Verdict) counts {
	all := counts{"unreceipted": v.Unreceipted, "refused": v.Refused, "window": v.CrashWindow, "again": v.RepeatedAway, "late": v.Late}
	maps.Copy(all, v.Breaches)
	maps.DeleteFunc(all, func(_ Kind, n int) bool { return n == 0 })
	return all
}

func TestVerdicts(t *testing.T) {
	check := func(name string, want counts, write func(s *story)) {
		t.Run(name, func(t *testing.T) {
			s := newStory()
			write(s)
			v := Check(&s.History)
			if got := summary(v); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v\n%s", got, want, v)
			}
			if (v.Total() > 0) != (len(v.Examples) > 0) {
				t.Errorf("%d breaches, with the examples %q", v.Total(), v.Examples)
			}
		})
	}

	check("all is well", nil, func(s *story) { s.send(0, 2, 10, 11); s.read(1, 11, 12, 0, 1) })
	check("never came", counts{Lost: 1}, func(s *story) { s.send(0, 1, 10, 11) })
	check("read but not confirmed", counts{Lost: 1}, func(s *story) { s.send(0, 1, 10, 11); s.read(1, 11, 0, 0) })
	check("no receipt", counts{"unreceipted": 2}, func(s *story) { s.send(0, 2, 10, 0) })
	check("one of a group is left out", counts{Lost: 1}, func(s *story) {
		s.send(0, 1, 10, 11)
		s.Messages[0].To = []UserID{eve, bob}
		s.read(1, 11, 12, 0)
	})
	check("an error explains one message of its own batch", counts{"refused": 1, Lost: 2}, func(s *story) {
		s.fault(Refusing, 0, 9, 12)
		s.send(0, 2, 10, 11, "full")
		s.send(0, 1, 11, 12)
	})
	check("an error without a cause", counts{"refused": 1, TurnedAway: 1}, func(s *story) { s.send(0, 1, 10, 11, "full") })

	crash := func(name string, want counts, effect Effect, node int, when float64, change func(s *story)) {
		check(name, want, func(s *story) {
			s.send(0, 1, 10, 11)
			s.fault(effect, node, when, when+0.1)
			change(s)
		})
	}
	crash("crash within 5 s", counts{"window": 1}, Crash, 0, 15.9, func(*story) {})
	crash("crash after 5 s", counts{Lost: 1}, Crash, 0, 16.1, func(*story) {})
	crash("crash 5 s after it was read", counts{Lost: 1}, Crash, 0, 15.9, func(s *story) { s.read(1, 10.5, 0, 0) })
	crash("crash before", counts{Lost: 1}, Crash, 0, 9, func(*story) {})
	crash("crash of another node", counts{Lost: 1}, Crash, 1, 12, func(*story) {})
	crash("SIGTERM loses nothing", counts{Lost: 1}, Refusing, 0, 12, func(*story) {})
	crash("crash with the recipient away", counts{Lost: 1}, Crash, 0, 12, func(s *story) { s.Sockets[1].Ended = at(5) })
	crash("files are never live", counts{Lost: 1}, Crash, 0, 12, func(s *story) { s.Messages[0].File = true })

	check("twice on one socket", counts{Repeated: 1}, func(s *story) { s.send(0, 1, 10, 11); s.read(1, 11, 12, 0, 0) })
	check("again on another socket", counts{"again": 2}, func(s *story) {
		s.send(0, 2, 10, 11)
		s.read(1, 11, 0, 0, 1)
		s.read(s.login(bob, 12), 13, 14, 0, 1)
	})

	spoil := func(name string, change func(s *story)) {
		check(name, counts{Misdelivered: 1}, func(s *story) { s.send(0, 1, 10, 11); s.read(1, 11, 12, 0); change(s) })
	}
	spoil("to a stranger", func(s *story) { s.read(s.login(eve, 1), 11, 12, 0) })
	spoil("never sent", func(s *story) { s.read(1, 11, 12, 7) })
	spoil("under another name", func(s *story) { s.Arrivals[0].From = eve })
	spoil("cut short", func(s *story) { s.Arrivals[0].Size-- })
	spoil("altered", func(s *story) { s.Arrivals[0].Damaged = true })

	check("swapped", counts{Reordered: 1}, func(s *story) { s.send(0, 2, 10, 11); s.read(1, 11, 12, 1, 0) })
	check("unconfirmed mail returns to the back", counts{Reordered: 1, "again": 1}, func(s *story) {
		s.send(0, 2, 10, 11)
		s.read(1, 11, 0, 0)
		s.read(s.login(bob, 12), 13, 14, 1, 0)
	})
	swap := func(name string, want counts, receipted float64, change func(s *story)) {
		check(name, want, func(s *story) {
			s.send(0, 1, 10, receipted)
			s.send(s.login(ann, 19), 1, 20, 21)
			s.read(1, 21, 22, 1, 0)
			change(s)
		})
	}
	swap("swapped across the sender's sockets", counts{Reordered: 1}, 11, func(*story) {})
	swap("the sender's socket broke before the receipt", nil, 0, func(*story) {})
	swap("swapped in an outage", counts{"late": 1}, 11, func(s *story) { s.fault(TierDown, 0, 19, 22) })
	swap("swapped long after an outage", counts{Reordered: 1}, 11, func(s *story) { s.fault(TierDown, 0, 9, 12) })

	takeover := func(name string, want counts, proven float64) {
		check(name, want, func(s *story) {
			s.send(s.login(bob, 5), 0, proven, proven+1)
			s.send(0, 1, 10, 11)
			s.read(1, 11, 12, 0)
		})
	}
	takeover("to the older socket", counts{Misrouted: 1}, 20)
	takeover("the newer socket may have ended", nil, 6)
	check("only after another login", counts{Stuck: 1}, func(s *story) {
		s.send(0, 1, 10, 11)
		s.Relogin = at(30)
		s.read(s.login(bob, 31), 32, 33, 0)
	})

	large := func(name string, want counts, confirmed float64) {
		check(name, want, func(s *story) {
			s.send(0, 2, 10, 11)
			s.read(1, 11, confirmed, 0)
			s.read(1, 13, 14, 1)
			for i := range 2 {
				s.Messages[i].Size, s.Arrivals[i].Size = 300<<10, 300<<10
			}
		})
	}
	large("one large message at a time", nil, 12)
	large("two large messages at once", counts{Overrun: 1}, 14)

	check("never pinged", counts{Neglected: 1}, func(s *story) { s.Sockets[1].Silence = at(70) })
	check("never closed", counts{Neglected: 1}, func(s *story) { s.Sockets[1].Idle, s.Sockets[1].Ended = true, at(200) })
}

// A faithful relay passes however its sockets break, and fails once any kept copy is taken away.
func TestFaithfulRelay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, socket, now := newStory(), SocketID(1), 10.0
		var queue []MessageID
		deliver := func(confirmed bool) {
			if now++; confirmed {
				s.read(socket, now, now+0.5, queue...)
				queue = nil
				return
			}
			s.read(socket, now, 0, queue...)
			s.Sockets[socket].Ended = at(now + 0.1)
			socket = s.login(bob, now+0.2)
		}
		for _, confirmed := range rapid.SliceOfN(rapid.Bool(), 1, 20).Draw(t, "rounds") {
			queue = append(queue, MessageID(len(s.Messages)))
			s.send(0, 1, now+0.6, now+0.7)
			deliver(confirmed)
		}
		deliver(true)
		v := Check(&s.History)
		if v.Total() != 0 || v.Delivered != v.Due || !reflect.DeepEqual(v, Check(&s.History)) {
			t.Fatal(v)
		}

		victim := &s.Arrivals[rapid.IntRange(0, len(s.Arrivals)-1).Draw(t, "victim")]
		lost := int(min(victim.Confirmed, 1))
		victim.Confirmed = 0
		if v := Check(&s.History); v.Breaches[Lost] != lost || lost > 0 && !strings.Contains(v.String(), "confirmed never") {
			t.Fatal(v)
		}
	})
}
