package limiter

import (
	"math"
	"testing"
	"time"
	"unsafe"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

func drain(b *Bucket, now time.Duration) (tokens int) {
	for b.Take(now, 1) {
		tokens++
	}
	return tokens
}

func TestBucket(t *testing.T) {
	const s = time.Second
	if size := unsafe.Sizeof(Bucket{}); size > 16 {
		t.Errorf("a Bucket has %d bytes", size)
	}
	for name, c := range map[string]struct {
		before func(*Bucket)
		at     time.Duration
		want   int
	}{
		"starts full":             {func(*Bucket) {}, 0, 200},
		"idling adds nothing":     {func(*Bucket) {}, time.Hour, 200},
		"refills":                 {func(b *Bucket) { drain(b, 0) }, s, 100},
		"a refusal is free":       {func(b *Bucket) { b.Take(0, 201) }, 0, 200},
		"a backlog is credited":   {func(b *Bucket) { b.Credit(20_000) }, time.Hour, 20_200},
		"credit is bounded":       {func(b *Bucket) { b.Credit(math.MaxInt); b.CreditTime(time.Hour, time.Hour) }, time.Hour, 200 + MaxCredit},
		"credit is spent last":    {func(b *Bucket) { b.Credit(500); b.Take(0, 200) }, 2 * s, 700},
		"unread while full":       {func(b *Bucket) { b.CreditTime(60*s, 10*s) }, 60 * s, 1200},
		"unread while empty":      {func(b *Bucket) { drain(b, 0); b.CreditTime(10*s, 10*s) }, 10 * s, 1000},
		"unread but still short":  {func(b *Bucket) { drain(b, 0); b.CreditTime(s, s) }, s, 100},
		"unread, reported double": {func(b *Bucket) { b.CreditTime(5*s, 5*s); b.CreditTime(10*s, 10*s) }, 10 * s, 1200},
	} {
		var b Bucket
		c.before(&b)
		if got := drain(&b, c.at); got != c.want {
			t.Errorf("%s: %d tokens, want %d", name, got, c.want)
		}
	}
}

func TestPausesNeitherCostNorGainTokens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b Bucket
		var now time.Duration
		taken := 0
		for _, ticks := range rapid.SliceOfN(rapid.IntRange(0, 1000), 0, 50).Draw(t, "pauses") {
			pause := time.Duration(ticks) * perToken
			now += pause
			b.CreditTime(now, pause)
			if tokens := rapid.IntRange(0, 1500).Draw(t, "tokens"); b.Take(now, tokens) {
				taken += tokens
			}
		}
		if got, want := taken+drain(&b, now), BucketSize+int(now/perToken); got != want {
			t.Fatalf("%d tokens in %v, want %d", got, now, want)
		}
	})
}
