//go:build linux

package soak

import (
	"io"
	"testing"
	"time"

	"wiltkey-relay/bench/stage"
)

func TestShortSoak(t *testing.T) {
	r, err := Run(t.Context(), Options{Options: stage.Options{Dir: t.TempDir(), Progress: io.Discard}, Length: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	if first := r.Samples[0]; r.Delivery.Total() > 0 || r.Delivery.Delivered == 0 || first.RSS == 0 || first.Descriptors < users/2 || first.Disk == 0 {
		t.Errorf("%s\n%s", first, r)
	}
}

func TestTrends(t *testing.T) {
	for name, c := range map[string]struct {
		megabytes func(i int) int
		flat      bool
	}{
		"warming up": {func(i int) int { return 20 + min(i, 14) }, true},
		"sawtooth":   {func(i int) int { return 30 + 4*(i%5) }, true},
		"one spike":  {func(i int) int { return 30 + 100*(i/59) }, true},
		"slow leak":  {func(i int) int { return 30 + i/5 }, false},
	} {
		var r Result
		for i := range samples {
			size := int64(c.megabytes(i)) * megabyte
			r.Samples = append(r.Samples, Sample{RSS: size, Disk: size, Descriptors: 3 * c.megabytes(i)})
		}
		r.Trends = trends(r.Samples)
		for _, trend := range r.Trends {
			if trend.Flat != c.flat || (r.failure() == nil) != c.flat {
				t.Errorf("%s: %s", name, trend)
			}
		}
	}
}
