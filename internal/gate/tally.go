package gate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"
)

// tally charges one token to the counts of one UTC day.
type tally struct {
	options                *Options
	addressKey, reissueKey string
	ttl                    time.Duration
	charged                string // the key that holds the charge
}

type chargeResult uint8

const (
	paid chargeResult = iota
	puzzleDue
	capReached
)

func (g *Gate) tallyFor(e *enrolment, now int64) tally {
	today := now / day
	return tally{
		options:    &g.options,
		addressKey: fmt.Sprintf("%s:%d", e.address.Key("issued"), today),
		reissueKey: fmt.Sprintf("reissued:%.16x", sha256.Sum256(fmt.Appendf(nil, "%x:%d", e.user[:], today))),
		// The extra minute is for late refunds, and for nodes whose clocks differ.
		ttl: time.Duration(day-now%day)*time.Second + time.Minute,
	}
}

// charge takes the identity's free token of the day if it may, and else one of the address's.
// Unless the result is paid, it has taken nothing.
func (t *tally) charge(ctx context.Context, hasLiveToken, solved bool) chargeResult {
	limit := int64(t.options.DailyPerAddress)
	due := func(issued int64) bool { return !solved && t.options.Puzzle.due(issued) }

	// Reading first keeps hopeless attempts from inflating the count that others are judged by.
	issued, _ := t.options.Counter.Get(ctx, t.addressKey)
	if hasLiveToken {
		if reissued := t.take(ctx, t.reissueKey); reissued > 0 {
			t.refund(ctx)
		} else if due(issued) {
			t.refund(ctx)
			return puzzleDue
		} else {
			return paid
		}
	}
	if issued < limit && !due(issued) {
		if issued = t.take(ctx, t.addressKey); issued < limit && !due(issued) {
			return paid
		}
		t.refund(ctx)
		if due(issued) {
			return puzzleDue // the count may include others' refunds to come; the cap is checked again
		}
	}
	if issued >= limit {
		return capReached
	}
	return puzzleDue
}

// take counts one, and returns the count before it.
func (t *tally) take(ctx context.Context, key string) int64 {
	t.charged = key
	count, _ := t.options.Counter.Add(ctx, key, 1, t.ttl)
	return count - 1
}

// refund undoes the last take, even for a client that has hung up.
func (t *tally) refund(ctx context.Context) {
	t.options.Counter.Add(context.WithoutCancel(ctx), t.charged, -1, t.ttl)
}

func (g *Gate) warnOfCap() {
	g.capWarning.Do(func() {
		g.options.Log.Warn("a new device was turned away, because its address has had today's tokens; "+
			"raise WK_ISSUANCE_DAILY_IP if many people share an address, and behind a proxy check WK_TRUSTED_PROXIES",
			"limit", g.options.DailyPerAddress)
	})
}
