package admin

import (
	"fmt"
	"net/http"
)

// Check is one thing that a relay needs.
type Check struct {
	// Name is its label in metrics.
	Name string
	OK   bool
	// Vital tells that no phone can log in without it.
	Vital bool
	// Fault says what is wrong, and what follows from that, while it is not OK.
	Fault string
}

// Health is a relay's state at one moment.
type Health struct {
	Stopping bool
	Checks   []Check
}

// judge counts a relay as ready while phones can log in. All nodes share their services, so to fail
// for one that the relay can do without would take a working cluster off its load balancer.
func (h Health) judge() (ready bool, faults []string) {
	if ready = !h.Stopping; !ready {
		faults = append(faults, "the relay is stopping")
	}
	for _, check := range h.Checks {
		if !check.OK {
			ready, faults = ready && !check.Vital, append(faults, check.Fault)
		}
	}
	return ready, faults
}

func (h Health) answer(w http.ResponseWriter) {
	switch ready, faults := h.judge(); {
	case !ready:
		w.WriteHeader(http.StatusServiceUnavailable)
		writeLines(w, "not ready", faults)
	case len(faults) > 0:
		writeLines(w, "degraded", faults)
	default:
		writeLines(w, "ready", nil)
	}
}

func writeLines(w http.ResponseWriter, first string, rest []string) {
	fmt.Fprintln(w, first)
	for _, line := range rest {
		fmt.Fprintln(w, line)
	}
}

func (h Health) write(m *Metrics) {
	ready, _ := h.judge()
	m.Gauge("wiltkey_ready", "Whether /readyz answers 200.").Bool(ready)
	checks := m.Gauge("wiltkey_healthy", "Whether each service, and each other thing that /readyz checks, is in order.")
	for _, check := range h.Checks {
		checks.With("check", check.Name, bit(check.OK))
	}
}
