package loop

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
)

// slippingClock moves on by the next of its slips whenever it has been read.
type slippingClock struct {
	*clockwork.FakeClock
	slips []time.Duration
}

func (c *slippingClock) Now() time.Time {
	now := c.FakeClock.Now()
	if len(c.slips) > 0 {
		c.Advance(c.slips[0])
		c.slips = c.slips[1:]
	}
	return now
}

func TestTimerIsOnTimeThoughTheClockMovesWhileItIsSet(t *testing.T) {
	for _, slips := range [][]time.Duration{nil, {time.Second}, {time.Second, time.Second}, {time.Hour}} {
		fake := clockwork.NewFakeClock()
		timer, at := fake.NewTimer(24*time.Hour), fake.Now().Add(time.Minute)
		SetTimer(&slippingClock{fake, slips}, timer, at)
		if left := fake.Until(at); left > 0 {
			if fake.Advance(left - 1); len(timer.Chan()) > 0 {
				t.Errorf("after slips of %v it is early", slips)
			}
			fake.Advance(1)
		}
		if len(timer.Chan()) == 0 {
			t.Errorf("after slips of %v it is late", slips)
		}
	}
}
