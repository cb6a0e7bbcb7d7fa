package loop

import (
	"time"

	"github.com/jonboulle/clockwork"
)

// SetTimer sets a timer for a point in time. A timer takes only a span, and would be late by as much
// as the clock moves before it is set.
func SetTimer(clock clockwork.Clock, timer clockwork.Timer, at time.Time) {
	for now := clock.Now(); ; {
		span := at.Sub(now)
		if timer.Reset(span); span <= 0 {
			return
		}
		before := now
		if now = clock.Now(); now.Sub(before) < time.Millisecond {
			return
		}
	}
}
