// Package report turns the bench's runs into medians and ratios, and prints them as a table, as
// JSON or as a chart.
package report

import (
	"encoding/json"
	"io"
	"slices"
)

// Subject is the peer that the others are compared with.
const Subject = "relay"

// Figure is one measured number.
type Figure struct {
	Name  string  `json:"name"`
	Unit  string  `json:"unit"`
	Value float64 `json:"value"`
}

// Run is the outcome of one workload on one peer.
type Run struct {
	Round   int      `json:"round"`
	Figures []Figure `json:"figures,omitempty"`
	// Behind says that the run could not hold its rate, so its figures describe an overload.
	Behind bool   `json:"behind,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Peer is one server's part in a workload.
type Peer struct {
	Name string `json:"name"`
	// Figures are the medians over the runs that did not fail.
	Figures []Figure `json:"figures,omitempty"`
	// Ratio is the median, over rounds, of Subject's headline figure divided by this peer's; or 0.
	Ratio float64 `json:"relay_ratio,omitempty"`
	Runs  []Run   `json:"runs"`
}

// Workload holds the results of one workload.
type Workload struct {
	Name  string `json:"name"`
	Shape string `json:"shape"`
	// Headline names the figure that is compared and drawn. Less is better.
	Headline string  `json:"headline"`
	Peers    []*Peer `json:"peers"`
}

// Report is all results. One goroutine uses it.
type Report struct {
	Setup     string      `json:"setup"`
	Workloads []*Workload `json:"workloads"`
}

// Add records a run, and brings medians and ratios up to date.
func (w *Workload) Add(peer string, run Run) {
	p := w.peer(peer)
	if p == nil {
		p = &Peer{Name: peer}
		w.Peers = append(w.Peers, p)
	}
	p.Runs = append(p.Runs, run)
	p.Figures = medians(p.Runs)
	if subject := w.peer(Subject); subject != nil {
		for _, other := range w.Peers {
			if other != subject {
				other.Ratio = ratio(subject, other, w.Headline)
			}
		}
	}
}

func (w *Workload) peer(name string) *Peer {
	for _, p := range w.Peers {
		if p.Name == name {
			return p
		}
	}
	return nil
}

func medians(runs []Run) []Figure {
	var figures []Figure
	values := map[string][]float64{}
	for _, run := range runs {
		for _, f := range run.Figures {
			if values[f.Name] == nil {
				figures = append(figures, f)
			}
			values[f.Name] = append(values[f.Name], f.Value)
		}
	}
	for i, f := range figures {
		figures[i].Value = median(values[f.Name])
	}
	return figures
}

// ratio compares within rounds, because a machine's speed drifts between them.
func ratio(subject, other *Peer, headline string) float64 {
	var ratios []float64
	for _, ours := range subject.Runs {
		for _, theirs := range other.Runs {
			a, measured := find(ours.Figures, headline)
			b, _ := find(theirs.Figures, headline)
			if ours.Round == theirs.Round && measured && b.Value > 0 {
				ratios = append(ratios, a.Value/b.Value)
			}
		}
	}
	return median(ratios)
}

func median(values []float64) float64 {
	n := len(values)
	if n == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(n-1)/2] + values[n/2]) / 2
}

func find(figures []Figure, name string) (Figure, bool) {
	for _, f := range figures {
		if f.Name == name {
			return f, true
		}
	}
	return Figure{}, false
}

// WriteJSON prints the report with every run.
func (r *Report) WriteJSON(to io.Writer) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}
