package loop

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

type alarmed struct {
	Handler
	ring func()
}

func (a alarmed) Alarm() { a.ring() }

func TestWheelRingsOnceAndOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w wheel
		var now time.Duration
		due := map[*Conn]time.Duration{}
		conns := make([]*Conn, 8)
		for i := range conns {
			c := new(Conn)
			c.handler = alarmed{ring: func() {
				if at, set := due[c]; !set || now < at {
					t.Errorf("rang at %v, for %v (set: %v)", now, at, set)
				}
				delete(due, c)
			}}
			conns[i] = c
		}
		span := rapid.Map(rapid.Int64Range(1, 100_000), func(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond })
		t.Repeat(map[string]func(*rapid.T){
			"schedule": func(t *rapid.T) {
				c, at := conns[rapid.IntRange(0, 7).Draw(t, "conn")], now+span.Draw(t, "delay")
				w.schedule(c, at)
				if earlier, set := due[c]; !set || at < earlier {
					due[c] = at
				}
			},
			"cancel": func(t *rapid.T) {
				c := conns[rapid.IntRange(0, 7).Draw(t, "conn")]
				w.cancel(c)
				delete(due, c)
			},
			"advance": func(t *rapid.T) {
				now += span.Draw(t, "step") * 2
				w.expire(now)
				for _, at := range due {
					if at+Tick <= now {
						t.Fatalf("the alarm for %v has not rung at %v", at, now)
					}
				}
			},
		})
	})
}

func TestPaceIsBusyOnlyUnderLoad(t *testing.T) {
	var p pace
	for _, step := range []struct {
		events int
		after  time.Duration
		busy   bool
	}{
		{1, time.Second, false},
		{busyEvents, paceWindow, true},
		{0, paceWindow / 2, true},
		{0, paceWindow, false},
		{10 * busyEvents, time.Second, false},
	} {
		p.events += step.events
		if busy := p.busy(p.began + step.after); busy != step.busy {
			t.Fatalf("%+v: busy is %v", step, busy)
		}
	}
}
