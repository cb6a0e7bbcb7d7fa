package limiter

import (
	"context"
	"strconv"
	"time"
)

// Allowance is a token bucket kept in a Counter: Burst at once, then one each Every, which is a
// millisecond or more.
type Allowance struct {
	Burst int
	Every time.Duration
}

// Take uses one of key's allowance, and tells whether there was one. It may block, and is safe for
// concurrent use from any node.
//
// Each use books a slot of time, Every long and less than Burst slots ahead. Booking is one atomic
// Add, so no slot goes to two callers. The count under key only says where free slots begin.
func (a Allowance) Take(ctx context.Context, counter Counter, key string, now time.Time) bool {
	every, present := a.Every.Milliseconds(), now.UnixMilli()
	free, _ := counter.Get(ctx, key)
	for slot := max(free, present); slot <= present+int64(a.Burst-1)*every; slot += every {
		untilEnd := time.Duration(slot+every-present) * time.Millisecond
		if bookings, _ := counter.Add(ctx, key+":"+strconv.FormatInt(slot/every, 10), 1, untilEnd); bookings == 1 {
			counter.Set(ctx, key, slot+every, untilEnd)
			return true
		}
	}
	return false
}
