package limiter

import (
	"testing"
	"time"
)

func TestSeldomIsDueOnceAMinute(t *testing.T) {
	var s Seldom
	for _, step := range []struct {
		second int64
		due    bool
	}{{1000, true}, {1000, false}, {1059, false}, {1060, true}, {1061, false}} {
		if s.Due(time.Unix(step.second, 0)) != step.due {
			t.Errorf("at %d, want %t", step.second, step.due)
		}
	}
}
