package cli

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
)

func TestIDsAreReadHoweverTheyArePasted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var want []proto.ID
		var args []string
		for _, seed := range rapid.SliceOfNDistinct(rapid.Byte(), 1, 4, rapid.ID).Draw(t, "seeds") {
			id := proto.IDOf([]byte{seed})
			text, at := id.String(), rapid.IntRange(0, 64).Draw(t, "cut")
			stray := rapid.SampledFrom([]string{"", " ", "\r\n", "\t", "\u00a0", `"`, ", "})
			want = append(want, id)
			args = append(args, stray.Draw(t, "before")+strings.ToUpper(text[:at])+stray.Draw(t, "inside")+text[at:]+stray.Draw(t, "after"))
		}
		if got, err := parseIDs(append(args, args[0])); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q gave %v, %v", args, got, err)
		}
	})
}

func TestOneBadIDRefusesThemAll(t *testing.T) {
	good := proto.IDOf(nil).String()
	for _, args := range [][]string{nil, {" "}, {good[1:]}, {good + "0"}, {good[1:], good}, {good, "g" + good[1:]}} {
		if ids, err := parseIDs(args); err == nil {
			t.Errorf("%q gave %v", args, ids)
		}
	}
}
