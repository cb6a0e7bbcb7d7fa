package report

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"reflect"
	"strings"
	"testing"
)

func example() *Report {
	w := &Workload{Name: "chat", Shape: "a < b", Headline: "CPU"}
	cpu := func(round int, value float64) Run { return Run{Round: round, Figures: []Figure{{"CPU", "µs", value}}} }
	for round, pair := range [][2]float64{{10, 40}, {30, 60}, {12, 20}} {
		w.Add(Subject, cpu(round, pair[0]))
		w.Add("nats", cpu(round, pair[1]))
	}
	slow := cpu(1, 1500)
	slow.Behind = true
	w.Add("floor", Run{Round: 0, Error: "lost"})
	w.Add("floor", slow)
	w.Add("broken", Run{Error: "lost"})
	return &Report{Setup: "setup", Workloads: []*Workload{w}}
}

func TestTableHasMediansRatiosWithinRoundsAndRemarks(t *testing.T) {
	var out bytes.Buffer
	if err := example().WriteTable(&out); err != nil {
		t.Fatal(err)
	}
	// The ratio of the medians would be 0.30.
	const want = "setup chat: a < b CPU relay ÷ this relay 12 µs – nats 40 µs 0.50 " +
		"floor 1,500 µs 0.02 FAILED in 1 of 2, rate not held in 1 of 2 broken – – FAILED in 1 of 1"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestJSONKeepsEverything(t *testing.T) {
	var out bytes.Buffer
	var back Report
	if err := example().WriteJSON(&out); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(out.Bytes(), &back); err != nil || !reflect.DeepEqual(&back, example()) {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestBarsAreProportional(t *testing.T) {
	var out bytes.Buffer
	if err := example().WriteSVG(&out); err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(out.Bytes(), &chart); err != nil {
		t.Fatal(err)
	}
	var widths []string
	for _, rect := range chart.Rects {
		widths = append(widths, rect.Width)
	}
	if got := strings.Join(widths, " "); got != "100% 3.5 11.7 440.0 0.0" {
		t.Errorf("widths %s", got)
	}
}
