package proto

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Long runs of escapes reach the paths that take many bytes at a time, at every alignment.
func TestRunsOfEscapesReadAsEncodingJSONReadsThem(t *testing.T) {
	units := []string{`\\`, `\\`, `\\\\\\`, `\"`, `\"\"\"`, `\n`, `\/`, `\t`, "a", "n", "]", "é", "plain text", `\u0001`, `\ud83c\udf31`}
	faults := []string{"", "", "", `\`, `"`, "\x02", "\\\x02", `\x`, `\é`, "\n"}
	rapid.Check(t, func(t *rapid.T) {
		run := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(units), 8, 80), func(s []string) string { return strings.Join(s, "") })
		before, after := run.Draw(t, "before"), run.Draw(t, "after")
		for _, fault := range faults {
			spelled := before + fault + after
			var want string
			wantErr := json.Unmarshal([]byte(`"`+spelled+`"`), &want)
			m, err := new(Scanner).Scan([]byte(`{"type":"POST_STORY","story_type":"text","ciphertext_b64":"` + spelled + `"}`))
			if (err == nil) != (wantErr == nil) {
				t.Fatalf("%q: got %v, want %v", spelled, err, wantErr)
			}
			if err != nil {
				continue
			}
			if got := m.Body.AppendDecoded(m.Body[:0]); string(got) != want || m.BodySize != int64(len(want)) {
				t.Fatalf("%q: got %q, said to be %d bytes", spelled, got, m.BodySize)
			}
			var again string
			if err := json.Unmarshal(append(AppendText([]byte(`"`), []byte(want)), '"'), &again); err != nil || again != want {
				t.Fatalf("%q came back as %q (%v)", want, again, err)
			}
		}
	})
}

func BenchmarkEscapes(b *testing.B) {
	for _, c := range []struct{ name, unit string }{
		{"mixed", `\"\\`}, {"lines", "a\n\t"}, {"fields", `"key":"value",`}, {"sparse", `"` + strings.Repeat("A", 100)},
	} {
		decoded := bytes.Repeat([]byte(c.unit), 64<<10/len(c.unit))
		text := Text(AppendText(nil, decoded))
		whole, room := []byte(`{"envelope":"`+string(text)+`"}`), make([]byte, 0, len(text))
		var s Scanner
		time := func(step string, run func()) {
			b.Run(step+"/"+c.name, func(b *testing.B) {
				for b.Loop() {
					run()
				}
			})
		}
		time("scan", func() { _, _ = s.Scan(whole) })
		time("decode", func() { text.AppendDecoded(room) })
		time("encode", func() { AppendText(room, decoded) })
	}
}
