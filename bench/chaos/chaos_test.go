//go:build linux

package chaos

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shortRun(t *testing.T, relay string, patience time.Duration, only ...string) Result {
	t.Helper()
	result, err := Run(t.Context(), Options{
		Options: stage.Options{Relay: relay, Dir: t.TempDir(), Progress: io.Discard},
		Seed:    1, Messages: 3000, Faults: 10, Users: 40, Nodes: 1, Only: only, Pace: 0.2, Patience: patience,
	})
	must(t, err)
	return result
}

func TestRelayKeepsTheRules(t *testing.T) {
	t.Parallel()
	r := shortRun(t, "", 15*time.Second)
	if r.Total() > 0 || r.Delivered < r.Due/2 || r.Files == 0 || len(r.Faults) != len(catalogue(false)) {
		t.Error(r)
	}
}

// mutant builds a relay with one piece of a router file replaced. The checkout stays as it is.
func mutant(t *testing.T, file, right, wrong string) string {
	t.Helper()
	original, err := filepath.Abs(filepath.Join("..", "..", "internal", "router", file))
	must(t, err)
	source, err := os.ReadFile(original)
	must(t, err)
	if n := strings.Count(string(source), right); n != 1 {
		t.Fatalf("the mutation no longer applies: %s has %q %d times; give this test an equivalent one", file, right, n)
	}
	dir := t.TempDir()
	changed, overlay, binary := filepath.Join(dir, file), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "relay")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	must(t, err)
	must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), right, wrong, 1)), 0o600))
	must(t, os.WriteFile(overlay, replacements, 0o600))
	must(t, stage.Build(t.Context(), binary, "-overlay", overlay))
	return binary
}

func TestBrokenRelaysAreCaught(t *testing.T) {
	t.Parallel()
	for _, m := range []struct{ name, file, right, wrong, fault string }{
		{
			name: "writing passes for confirmation", file: "socket.go", fault: "forget",
			right: "it.state == unsettled || it.state == live",
			wrong: "it.state == unsettled",
		},
		{
			name: "storing drops the last letter of a commit", file: "commit.go", fault: "leave",
			right: "r.opts.Mail.Commit(ctx, l.letters, p.removals)",
			wrong: "r.opts.Mail.Commit(ctx, l.letters[:max(len(l.letters)-1, 0)], p.removals); refusals = append(refusals, nil)",
		},
	} {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			r := shortRun(t, mutant(t, m.file, m.right, m.wrong), 0, m.fault)
			if r.Breaches[history.Lost] == 0 {
				t.Errorf("no loss was found\n%s", r)
			}
			t.Logf("%d of %d lost", r.Breaches[history.Lost], r.Due)
		})
	}
}

func TestPlanFollowsTheSeed(t *testing.T) {
	order := func(seed uint64) []string {
		faults, err := plan(Options{Seed: seed, Faults: len(catalogue(true)), Nodes: 3, Pace: 1})
		must(t, err)
		return names(faults)
	}
	if !slices.Equal(order(1), order(1)) || slices.Equal(order(1), order(2)) || len(order(1)) != len(names(catalogue(true))) {
		t.Errorf("seed 1 gives %q, and seed 2 %q", order(1), order(2))
	}
	if _, err := plan(Options{Faults: 1, Nodes: 1, Only: []string{"kill-redis"}}); err == nil {
		t.Error("one node has no Redis to kill")
	}
}
