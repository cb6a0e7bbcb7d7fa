package limiter

import (
	"sync/atomic"
	"time"
)

// Seldom lets something happen once a minute at most, such as a line in the log whose pace clients
// set. It is safe for concurrent use, and its zero value is due.
type Seldom struct{ next atomic.Int64 }

// Due tells one caller that the minute is over, and starts the next.
func (s *Seldom) Due(now time.Time) bool {
	next := s.next.Load()
	return now.Unix() >= next && s.next.CompareAndSwap(next, now.Add(time.Minute).Unix())
}
