package cluster

import (
	"testing"
	"time"
)

func TestSlowAnswerIsNotTakenForAWrongClock(t *testing.T) {
	const took = 40 * time.Millisecond
	asked := time.Unix(1_800_000_000, 0)
	for after, want := range map[time.Duration]time.Duration{
		0: 0, took: 0, time.Second: time.Second - took/2, -time.Second: -time.Second - took/2,
	} {
		if got := clockAhead(asked.Add(after), asked, took); got != want {
			t.Errorf("an answer of %v after the question: got %v, want %v", after, got, want)
		}
	}
}
