package limiter

import "time"

// The flood guard's sizes, in tokens.
const (
	BucketSize      = 200
	RefillPerSecond = 100
	// MaxCredit bounds what a Bucket holds above its size: five of the longest backlogs.
	MaxCredit = 100_000
)

// A Bucket counts in the time that tokens take to refill.
const perToken = time.Second / RefillPerSecond

// Bucket is one socket's flood guard, for one goroutine at a time. The zero value is full. Times are
// readings of one monotonic clock, never negative.
type Bucket struct {
	fullAt time.Duration
	credit time.Duration // spent only when the bucket is empty, so that it costs no refill
}

// Take spends tokens, or spends nothing and returns false if there are too few.
func (b *Bucket) Take(now time.Duration, tokens int) bool {
	fullAt := max(b.fullAt, now) + time.Duration(tokens)*perToken
	lacking := max(fullAt-now-BucketSize*perToken, 0)
	if lacking > b.credit {
		return false
	}
	b.fullAt, b.credit = fullAt-lacking, b.credit-lacking
	return true
}

// Credit adds tokens above the bucket's size.
func (b *Bucket) Credit(tokens int) {
	b.addCredit(time.Duration(min(tokens, MaxCredit)) * perToken)
}

// CreditTime keeps the refill that overflowed while the relay did not read, for the time unread up
// to now. Call it before taking tokens for what waited: it credits only the time since the bucket
// was last short of full.
func (b *Bucket) CreditTime(now, unread time.Duration) {
	if overflow := min(unread, now-b.fullAt); overflow > 0 {
		b.addCredit(overflow)
		b.fullAt = now
	}
}

func (b *Bucket) addCredit(amount time.Duration) {
	b.credit = min(b.credit+amount, MaxCredit*perToken)
}
