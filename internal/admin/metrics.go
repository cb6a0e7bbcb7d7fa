package admin

import (
	"maps"
	"slices"
	"strconv"
)

// Metrics is one scrape being written in Prometheus's text format. The client library would cost an
// empty relay over a megabyte, and there is nothing to register: the parts keep their own counts.
// Names, labels and help are the program's own words, and need no escaping. One goroutine uses it.
type Metrics struct{ text []byte }

// Family takes the samples of one metric, until the next is begun.
type Family struct {
	metrics *Metrics
	name    string
}

func (m *Metrics) write(words ...string) {
	for _, word := range words {
		m.text = append(m.text, word...)
	}
}

func (m *Metrics) family(kind, name, help string) Family {
	m.write("# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n")
	return Family{m, name}
}

// Gauge begins a metric that goes up and down.
func (m *Metrics) Gauge(name, help string) Family { return m.family("gauge", name, help) }

// Counter begins a metric that counts since the start.
func (m *Metrics) Counter(name, help string) Family { return m.family("counter", name, help) }

// Histogram writes a whole histogram. counts[i] is the observations between bounds[i-1] and
// bounds[i], and the last count, which has no bound, is the rest.
func (m *Metrics) Histogram(name, help string, bounds []float64, counts []int64, sum float64) {
	m.family("histogram", name, help)
	var total int64
	for i, count := range counts {
		total += count
		bound := "+Inf"
		if i < len(bounds) {
			bound = decimal(bounds[i])
		}
		Family{m, name + "_bucket"}.With("le", bound, total)
	}
	Family{m, name + "_sum"}.Float(sum)
	Family{m, name + "_count"}.Int(total)
}

// Float gives a metric without labels its value.
func (f Family) Float(value float64) { f.metrics.write(f.name, " ", decimal(value), "\n") }

// Int gives a metric without labels its value.
func (f Family) Int(value int64) { f.Float(float64(value)) }

// Bool gives a metric without labels the value 1 or 0.
func (f Family) Bool(value bool) { f.Int(bit(value)) }

// With adds the sample for one value of a label.
func (f Family) With(label, text string, value int64) Family {
	f.metrics.write(f.name, "{", label, `="`, text, `"} `, strconv.FormatInt(value, 10), "\n")
	return f
}

// By adds a sample for each value of a label.
func (f Family) By(label string, values map[string]int64) {
	for _, text := range slices.Sorted(maps.Keys(values)) {
		f.With(label, text, values[text])
	}
}

func decimal(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

func bit(value bool) int64 {
	if value {
		return 1
	}
	return 0
}
