package bridge

import (
	"context"
	"net"
	"time"

	"wiltkey-relay/internal/bridge/wire"
)

// sameTime is the difference below which two clocks count as agreeing, since measuring it is no better.
const sameTime = 250 * time.Millisecond

// measureClock returns how far the accepting relay's clock is ahead, and tells it. In TLS 1.3 this
// is also where a caller learns that its key was refused.
func measureClock(conn net.Conn, now func() time.Time) (ahead time.Duration, err error) {
	var theirs wire.Number
	var asked time.Time
	for range 2 { // the first answer waits for the end of the handshake
		asked = now()
		if err := exchange(conn, &wire.Signal{}, &theirs); err != nil {
			return 0, err
		}
	}
	ours := asked.Add(now().Sub(asked) / 2).UnixMicro()
	err = wire.Write(conn, &wire.Number{Value: ours})
	return skew(theirs.Value - ours), err
}

// showClock is the other side of measureClock.
func showClock(conn net.Conn, now func() time.Time) (ahead time.Duration, err error) {
	var ours, theirs wire.Number
	for range 2 {
		if err := wire.Read(conn, &wire.Signal{}); err != nil {
			return 0, err
		}
		ours.Value = now().UnixMicro()
		if err := wire.Write(conn, &ours); err != nil {
			return 0, err
		}
	}
	err = wire.Read(conn, &theirs)
	return skew(theirs.Value - ours.Value), err
}

func skew(micros int64) time.Duration {
	if ahead := time.Duration(micros) * time.Microsecond; ahead.Abs() >= sameTime {
		return ahead
	}
	return 0
}

// awaitClockStep returns when ctx ends or the clock is set, after which a link must measure it again.
func (b *Bridge) awaitClockStep(ctx context.Context) {
	began, wall := time.Now(), b.router.Now().Round(0)
	for b.sleep(ctx, time.Second) {
		if (b.router.Now().Round(0).Sub(wall) - time.Since(began)).Abs() > time.Second {
			return
		}
	}
}
