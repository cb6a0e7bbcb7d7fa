package report

import (
	"bytes"
	"fmt"
	"html"
	"io"
)

// The chart's measures, in pixels.
const (
	chartWidth = 860
	margin     = 24
	barsLeft   = 140
	longestBar = 440
	rowHeight  = 22
)

// WriteSVG draws each workload's headline figure as bars, on a scale of its own that starts at 0.
func (r *Report) WriteSVG(to io.Writer) error {
	var body bytes.Buffer
	y := margin
	for _, w := range r.Workloads {
		var top Figure
		for _, p := range w.Peers {
			if f, _ := find(p.Figures, w.Headline); f.Value > top.Value {
				top = f
			}
		}
		if top.Value == 0 {
			continue
		}
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-size="15" font-weight="bold">%s: %s</text>`+"\n",
			margin, y+12, html.EscapeString(w.Name), html.EscapeString(w.Headline))
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-size="12" fill="#59636e">%s</text>`+"\n", margin, y+30, html.EscapeString(w.Shape))
		y += 40
		for _, p := range w.Peers {
			drawBar(&body, y, p, top)
			y += rowHeight
		}
		y += margin
	}
	_, err := fmt.Fprintf(to, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s<text x="%[4]d" y="%[5]d" font-size="11" fill="#59636e">Shorter is better. %[6]s</text>
</svg>
`, chartWidth, y+margin, &body, margin, y+4, html.EscapeString(r.Setup))
	return err
}

func drawBar(body *bytes.Buffer, y int, p *Peer, top Figure) {
	f, measured := find(p.Figures, top.Name)
	length := max(0, f.Value/top.Value*longestBar)
	fill, label, aside := "#afb8c1", "", p.remark()
	if p.Name == Subject {
		fill = "#0969da"
	}
	if measured {
		label = f.String()
	}
	if p.Ratio != 0 {
		aside = fmt.Sprintf("%s: %.2f × this %s", Subject, p.Ratio, aside)
	}
	fmt.Fprintf(body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barsLeft-8, y+13, html.EscapeString(p.Name))
	fmt.Fprintf(body, `<rect x="%d" y="%d" width="%.1f" height="17" rx="2" fill="%s"/>`, barsLeft, y, length, fill)
	fmt.Fprintf(body, `<text x="%.1f" y="%d">%s<tspan dx="10" font-size="11" fill="#59636e">%s</tspan></text>`+"\n",
		barsLeft+length+6, y+13, html.EscapeString(label), html.EscapeString(aside))
}
