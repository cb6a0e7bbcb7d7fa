package loop

import "time"

const (
	// gatherTime is how long a round lasts on a busy loop. Waking up costs more than several
	// messages do, so a busy loop naps for the rest of the round while its events pile up.
	gatherTime = 2 * time.Millisecond
	// A loop is busy while each paceWindow brings it at least busyEvents.
	paceWindow = 16 * time.Millisecond
	busyEvents = 48
)

// pace tells a busy loop from a quiet one, which adds no delay.
type pace struct {
	events int // since began
	began  time.Duration
	was    bool
}

func (p *pace) busy(now time.Duration) bool {
	elapsed := now - p.began
	if elapsed >= paceWindow {
		p.was = time.Duration(p.events)*paceWindow >= busyEvents*elapsed
		p.events, p.began = 0, now
	}
	return p.was
}
