package loop

import (
	"time"

	"github.com/jonboulle/clockwork"
)

// Tick is the resolution of alarms.
const Tick = 25 * time.Millisecond

// wheelSlots spans 102 s. A later alarm goes off early, which handlers expect anyway.
const wheelSlots = 4096

// timer is a socket's place in the wheel.
type timer struct {
	next, previous *Conn
	tick           int64 // 0 when no alarm is set
}

// wheel keeps the alarms of one loop's sockets behind a single clock timer. It belongs to the loop.
type wheel struct {
	slots   [wheelSlots]*Conn
	reached int64 // the last tick that has expired
	soonest int64 // no alarm is before it; 0 if there is none
	armed   int64 // the tick that the clock timer is set for
	alarm   clockwork.Timer
}

func (w *wheel) init(clock clockwork.Clock, wake func()) {
	w.alarm = clock.AfterFunc(time.Hour, wake)
	w.alarm.Stop()
}

func (w *wheel) stop() { w.alarm.Stop() }

func (w *wheel) schedule(c *Conn, at time.Duration) {
	tick := min(max(int64((at+Tick-1)/Tick), w.reached+1), w.reached+wheelSlots-1)
	if c.timer.tick != 0 && c.timer.tick <= tick {
		return
	}
	w.cancel(c)
	slot := &w.slots[tick%wheelSlots]
	c.timer = timer{next: *slot, tick: tick}
	if *slot != nil {
		(*slot).timer.previous = c
	}
	*slot = c
	if w.soonest == 0 || tick < w.soonest {
		w.soonest = tick
	}
}

func (w *wheel) cancel(c *Conn) {
	t := c.timer
	if t.tick == 0 {
		return
	}
	if t.previous != nil {
		t.previous.timer.next = t.next
	} else {
		w.slots[t.tick%wheelSlots] = t.next
	}
	if t.next != nil {
		t.next.timer.previous = t.previous
	}
	c.timer = timer{}
}

// expire sounds every alarm that is due.
func (w *wheel) expire(now time.Duration) {
	current := int64(now / Tick)
	for w.soonest != 0 && w.soonest <= current {
		w.reached = w.soonest
		for slot := &w.slots[w.reached%wheelSlots]; *slot != nil; {
			c := *slot
			w.cancel(c)
			c.alarm()
		}
		w.soonest = w.nextOccupied()
	}
	w.reached = current
}

func (w *wheel) nextOccupied() int64 {
	for tick := w.reached + 1; tick < w.reached+wheelSlots; tick++ {
		if w.slots[tick%wheelSlots] != nil {
			return tick
		}
	}
	return 0
}

func (w *wheel) needsArming() bool { return w.soonest != 0 && w.soonest != w.armed }

// arm sets the clock timer before the loop goes to sleep.
func (w *wheel) arm(clock clockwork.Clock, epoch time.Time) {
	w.armed = w.soonest
	SetTimer(clock, w.alarm, epoch.Add(time.Duration(w.soonest)*Tick))
}

// disarm notes that the clock timer has gone off.
func (w *wheel) disarm() { w.armed = 0 }

func (c *Conn) alarm() {
	defer c.survive()
	c.handler.Alarm()
}
