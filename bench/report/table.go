package report

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// String gives the value to three digits or to a whole number, and its unit.
func (f Figure) String() string {
	number := fmt.Sprintf("%.3g", f.Value)
	if math.Abs(f.Value) >= 100 {
		number = humanize.Comma(int64(math.Round(f.Value)))
	}
	return strings.TrimSpace(number + " " + f.Unit)
}

// remark says why a peer's figures cannot be taken at face value, if so.
func (p *Peer) remark() string {
	var behind, failed int
	for _, run := range p.Runs {
		if run.Error != "" {
			failed++
		} else if run.Behind {
			behind++
		}
	}
	var remarks []string
	if failed > 0 {
		remarks = append(remarks, fmt.Sprintf("FAILED in %d of %d", failed, len(p.Runs)))
	}
	if behind > 0 {
		remarks = append(remarks, fmt.Sprintf("rate not held in %d of %d", behind, len(p.Runs)))
	}
	return strings.Join(remarks, ", ")
}

// WriteTable prints a table for each workload.
func (r *Report) WriteTable(to io.Writer) error {
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, r.Setup)
	for _, w := range r.Workloads {
		var all []Run
		var compared bool
		for _, p := range w.Peers {
			all = append(all, p.Runs...)
			compared = compared || p.Ratio != 0
		}
		columns := medians(all)
		fmt.Fprintf(table, "\n%s: %s\n\t", w.Name, w.Shape)
		for _, column := range columns {
			fmt.Fprintf(table, "%s\t", column.Name)
			if compared && column.Name == w.Headline {
				fmt.Fprintf(table, "%s ÷ this\t", Subject)
			}
		}
		fmt.Fprintln(table)
		for _, p := range w.Peers {
			fmt.Fprintf(table, "%s\t", p.Name)
			for _, column := range columns {
				f, measured := find(p.Figures, column.Name)
				fmt.Fprint(table, cell(f.String(), measured))
				if compared && column.Name == w.Headline {
					fmt.Fprint(table, cell(fmt.Sprintf("%.2f", p.Ratio), p.Ratio != 0))
				}
			}
			fmt.Fprintln(table, strings.TrimRight("   "+p.remark(), " "))
		}
	}
	return table.Flush()
}

func cell(text string, known bool) string {
	if !known {
		text = "–"
	}
	return text + "\t"
}
