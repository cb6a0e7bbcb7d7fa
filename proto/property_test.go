package proto

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.checks", "400"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func pick(t *rapid.T, options ...string) string { return rapid.SampledFrom(options).Draw(t, "pick") }

func rarely(t *rapid.T) bool { return rapid.IntRange(0, 15).Draw(t, "rare") == 7 }

func drawString(t *rapid.T) string {
	parts := rapid.SliceOfN(rapid.SampledFrom([]string{
		`\"`, `\"`, `a`, `bc`, `#!`, `0123456789`, `\\`, `\n`, `\/`, `é`, `¢`, `ܐ`, `😀`, `\u0000`, `\u00E9`, `\uFFFD`, `\ud83d`, `\uDE00`,
	}), 0, 24).Draw(t, "string")
	return `"` + strings.Join(parts, "") + `"`
}

// spell quotes ASCII text, now and then with an escape.
func spell(t *rapid.T, text string) string {
	if text != "" && rarely(t) {
		at := rapid.IntRange(0, len(text)-1).Draw(t, "escaped")
		text = fmt.Sprintf(`%s\u%04x%s`, text[:at], text[at], text[at+1:])
	}
	return `"` + text + `"`
}

func drawMember(t *rapid.T, key, value string) string {
	return pick(t, "", "", " ", "\r\n\t") + spell(t, key) + pick(t, ":", ":", " : ") + value + pick(t, "", "", " ")
}

func drawAny(t *rapid.T) string {
	switch pick(t, "scalar", "scalar", "string", "array", "object") {
	case "string":
		return drawString(t)
	case "array":
		return "[" + drawAny(t) + pick(t, "", ", 1", `,"x"`) + "]"
	case "object":
		return "{" + drawMember(t, pick(t, "d", "type", "envelope", "expiry"), drawAny(t)) + "}"
	}
	return pick(t, "null", "true", "false", "0", "-12", "1.5", "2E-3", "9223372036854775808", "[]", "{ }")
}

func drawField(t *rapid.T, f field) string {
	drawID := func() string { return spell(t, pick(t, someID, someID, strings.ToUpper(someID))) }
	value := drawAny(t)
	if !rarely(t) {
		switch fields[f].shape {
		case shapeID:
			value = drawID()
		case shapeInteger:
			value = pick(t, "0", "-1", "4096", "9223372036854775807")
		case shapeList:
			value = "[" + drawID() + "," + spell(t, pick(t, "", "bad", someID+"0", PuzzleCapability)) + pick(t, "", ",null") + "]"
		case shapeObject:
			value = "{" + drawField(t, fieldVoucherExpiry) + "," + drawField(t, fieldVoucherKey+field(rapid.IntRange(0, 3).Draw(t, "inner"))) + "}"
		default:
			value = drawString(t)
		}
	}
	return drawMember(t, strings.TrimPrefix(fields[f].name, "voucher."), value)
}

// drawObject shuffles members into an object, and now and then damages a byte.
func drawObject(t *rapid.T, members []string) []byte {
	object := []byte("{" + strings.Join(rapid.Permutation(members).Draw(t, "order"), ",") + "}" + pick(t, "", "\n"))
	if rarely(t) {
		object[rapid.IntRange(0, len(object)-1).Draw(t, "at")] = pick(t, `"`, `\`, "\x02", "\xff", ",", ":", "}", "]", "0", "e", " ")[0]
	}
	return object
}

func TestScannerAgreesWithReference(t *testing.T) {
	var reused Scanner
	rapid.Check(t, func(t *rapid.T) {
		schema := rapid.SampledFrom(schemas[:]).Draw(t, "type")
		members := []string{drawMember(t, "type", spell(t, schema.name))}
		for f := fieldEnvelope; f <= fieldVoucher; f++ {
			if schema.known.has(f) != rarely(t) {
				members = append(members, drawField(t, f))
			}
		}
		if rarely(t) {
			members = append(members, pick(t, members...))
		}
		checkScanner(t, &reused, drawObject(t, append(members, drawMember(t, "other", drawAny(t)))))
	})
}

// Compact messages take the shortcut, which must accept nothing that a full scan would refuse.
func TestCompactMailAgreesWithReference(t *testing.T) {
	var reused Scanner
	rapid.Check(t, func(t *rapid.T) {
		members := []string{
			typeMember,
			recipientMember + pick(t, someID, someID, strings.ToUpper(someID), "f"+someID[1:], "g"+someID[1:], someID[1:], strings.Repeat("\x00", 64)) + `"`,
			`"envelope":` + drawString(t),
			contentTypeMember + pick(t, "text", "", "é", `\n`, strings.Repeat("x", MaxLabel), strings.Repeat("x", MaxLabel+1)) + `"`,
		}
		switch at := rapid.IntRange(0, len(members)-1).Draw(t, "member"); pick(t, "", "", "drop", "repeat") {
		case "drop":
			members = slices.Delete(members, at, at+1)
		case "repeat":
			members = append(members, members[at])
		}
		checkScanner(t, &reused, drawObject(t, members))
	})
}

func TestTheAppsMailTakesTheShortcut(t *testing.T) {
	if !new(shortcut).read(new(lexer), chatMessage) {
		t.Fatalf("%s is scanned in full", chatMessage)
	}
}

func TestMetaAgreesWithReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkMeta(t, drawObject(t, []string{
			drawMember(t, pick(t, "d", "d", "dd"), drawString(t)),
			drawMember(t, pick(t, "t", "t", "", "d"), drawAny(t)),
		}))
	})
}

func TestTextRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := []byte(rapid.String().Draw(t, "text") + pick(t, "", "\"\\\x00\x1f\x7f plain text of some length\n"))
		for _, pieces := range cuts(want) {
			var text Text
			for _, piece := range pieces {
				text = AppendText(text, piece)
			}
			var got string
			if err := json.Unmarshal(slices.Concat([]byte(`"`), text, []byte(`"`)), &got); err != nil || got != string(want) {
				t.Fatalf("%q is spelled %q: %v", want, text, err)
			}
			if got := text.AppendDecoded(text[:0]); !bytes.Equal(got, want) {
				t.Fatalf("%q decodes to %q", want, got)
			}
		}
	})
}

// The word-at-a-time loops must judge every byte alike in every lane, after a backslash too.
func TestEveryByteInEveryLane(t *testing.T) {
	var s Scanner
	for c := range 256 {
		for lane := range 17 {
			for _, before := range []string{"", `\`} {
				text := `\"` + strings.Repeat(`\"`, lane/2) + strings.Repeat("x", lane%2) + before + string([]byte{byte(c)}) + `\"padding\"padding`
				in := []byte(`{"type":"?","x":"` + text + `"}`)
				if _, err := s.Scan(in); (err == nil) != json.Valid(in) {
					t.Fatalf("%q: %v", in, err)
				}
			}
		}
		for lane := range 40 {
			in := sendMessage(`\"` + strings.Repeat("Q", 16+lane) + string([]byte{byte(c)}) + strings.Repeat("Q", 64))
			if _, err := s.Scan(in); (err == nil) != json.Valid(in) {
				t.Fatalf("%q: %v", in, err)
			}
		}
		for at := range len(someID) {
			text := []byte(someID)
			text[at] = byte(c)
			want, wantOK := referenceID(string(text))
			if got, ok := ParseID(text); got != want || ok != wantOK {
				t.Fatalf("ParseID(%q) = %v, %v", text, got, ok)
			}
			if ok := string(appendID(nil, &want)) == want.String(); !ok {
				t.Fatalf("%v is spelled %s", want, appendID(nil, &want))
			}
		}
	}
}
