//go:build linux

package wide

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"wiltkey-relay/bench/stage"
)

func TestEveryKindOfCase(t *testing.T) {
	cases := []string{
		"live/64B/escapes", "absent/2/64KB", "typing", "pings", "nuke/256B", "login", "backlog/10000", "waiting/10k",
		"file/500KB", "inline/500KB", "post/256B", "post/4MB", "rest", "stories/1KB/63",
	}
	result, err := Run(t.Context(), Options{
		Options: stage.Options{Dir: t.TempDir(), Progress: io.Discard}, Cores: 1, Cases: cases,
		shrink: func(s shape) shape {
			s.lanes, s.each, s.group, s.waiting = 3, min(s.each, 2), min(s.group, 2), min(s.waiting, 100)
			return s
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range cases {
		if !slices.ContainsFunc(result, func(row Row) bool { return row.Case == name }) {
			t.Errorf("%s has no row", name)
		}
	}
	if !slices.ContainsFunc(result, func(row Row) bool { return row.Step == "wipe+stop" }) {
		t.Error("the deleting that the store puts off is not counted")
	}
	for _, row := range result {
		if row.Ops < 3 || row.CPU <= 0 || row.Median <= 0 || row.Worst < row.Median {
			t.Errorf("%+v", row)
		}
	}
}

func TestARefusalFailsItsCase(t *testing.T) {
	result, err := Run(t.Context(), Options{
		Options: stage.Options{Dir: t.TempDir(), Progress: io.Discard}, Cores: 1, Cases: []string{"stored/499KB/escapes"},
		shrink: func(shape) shape { return shape{lanes: 1, each: 1, size: 6 * mb} }, // needs Plus
	})
	if err == nil || !strings.Contains(err.Error(), "ERROR") || len(result) > 0 {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestEnvelopesHaveTheirSize(t *testing.T) {
	for _, c := range corners {
		if c.size > 0 && c.size < mb && (len(c.envelope()) != c.size || !json.Valid([]byte(c.envelope()))) {
			t.Errorf("%s: %.80s", c.name, c.envelope())
		}
	}
}

func TestUnknownCase(t *testing.T) {
	if _, err := choose([]string{"LIVE", "lvie"}); err == nil || !strings.Contains(err.Error(), `"lvie"`) {
		t.Errorf("got %v", err)
	}
}
