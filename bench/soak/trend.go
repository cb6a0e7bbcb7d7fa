//go:build linux

package soak

import (
	"fmt"
	"slices"
)

const (
	minSamples = 4
	megabyte   = 1 << 20
	// tolerance is the growth, beside a gauge's own noise, that still counts as flat.
	tolerance = 0.05
)

// Sample is a reading, or the mean of those up to a time. Sizes are in bytes.
type Sample struct {
	Seconds     float64 `json:"seconds"`
	RSS         int64   `json:"rss"`
	Descriptors int     `json:"descriptors"`
	Disk        int64   `json:"disk"`
}

func (s Sample) String() string {
	return fmt.Sprintf("%6.0f s  RSS %6.1f MB  %4d descriptors  data %6.1f MB", s.Seconds, float64(s.RSS)/megabyte, s.Descriptors, float64(s.Disk)/megabyte)
}

// mean evens out the relay's sweeps, with which single readings might fall in step.
func mean(readings []Sample) (sum Sample) {
	for _, s := range readings {
		sum = Sample{s.Seconds, sum.RSS + s.RSS, sum.Descriptors + s.Descriptors, sum.Disk + s.Disk}
	}
	n := len(readings)
	return Sample{sum.Seconds, sum.RSS / int64(n), sum.Descriptors / n, sum.Disk / int64(n)}
}

// Trend is one gauge's median in each quarter of a run. It is flat unless the last quarter is
// clearly above the second; the first is for warming up.
type Trend struct {
	Name     string     `json:"name"`
	Quarters [4]float64 `json:"quarters"`
	Flat     bool       `json:"flat"`
}

func (t Trend) String() string {
	verdict := "GROWING"
	if t.Flat {
		verdict = "flat"
	}
	return fmt.Sprintf("%-12s by quarter %7.1f  %s", t.Name, t.Quarters, verdict)
}

func trends(samples []Sample) []Trend {
	return []Trend{
		trend("RSS in MB", 2, samples, func(s Sample) float64 { return float64(s.RSS) / megabyte }),
		trend("descriptors", 10, samples, func(s Sample) float64 { return float64(s.Descriptors) }),
		trend("data in MB", 2, samples, func(s Sample) float64 { return float64(s.Disk) / megabyte }),
	}
}

func trend(name string, noise float64, samples []Sample, gauge func(Sample) float64) Trend {
	t := Trend{Name: name}
	for q := range t.Quarters {
		var values []float64
		for _, s := range samples[q*len(samples)/4 : (q+1)*len(samples)/4] {
			values = append(values, gauge(s))
		}
		slices.Sort(values)
		t.Quarters[q] = values[len(values)/2]
	}
	t.Flat = t.Quarters[3] <= t.Quarters[1]*(1+tolerance)+noise
	return t
}
