package session

import (
	"context"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/loop"
)

const (
	// A probed socket is closed after probeTime without a sign of life. In mid-message it has
	// uploadProbeTime, since the message would be lost with it.
	probeTime       = 2 * time.Second
	uploadProbeTime = 5 * time.Second
	// A probe looks at its socket at intervals that double up to this.
	longestProbePause = 100 * time.Millisecond
)

// line is a session as its socket's outbox. It is safe for concurrent use.
type line struct{ *loop.Conn }

var _ router.Prober = line{}

// probe is one search for a sign of life. It belongs to the socket's loop.
type probe struct {
	pinged bool
	ping   uint32
	// undelivered is the least seen: later mail proves nothing, as a proxy takes it for a dead phone too.
	undelivered int
	aliveAt     time.Duration
}

// Probe implements router.Prober. It polls, so that other sockets carry no state for it.
func (l line) Probe(ctx context.Context) {
	p, over := new(probe), make(chan bool, 1)
	look := func() { over <- l.Handler().(*session).advanceProbe(p) }
	for pause := time.Millisecond; l.Post(look); pause = min(2*pause, longestProbePause) {
		select {
		case <-ctx.Done():
			return
		case done := <-over:
			if done {
				return
			}
		}
		time.Sleep(pause)
	}
}

// advanceProbe tells whether the probe is over.
func (s *session) advanceProbe(p *probe) bool {
	if s.phase != chatting {
		return true
	}
	now, undelivered := s.conn.Now(), s.conn.Undelivered()
	if !p.pinged {
		*p = probe{pinged: true, ping: s.ping(), undelivered: undelivered, aliveAt: now}
	}
	// The pong may wait behind the relay's own pause, or the ping behind output that is being taken.
	if s.hold == working || s.hold == settling || undelivered < p.undelivered {
		p.aliveAt, p.undelivered = now, min(p.undelivered, undelivered)
	}
	patience := probeTime
	if s.decoder.MidMessage() {
		patience = uploadProbeTime
	}
	if now-max(p.aliveAt, s.conn.Moved()) >= patience {
		s.drop(wentSilent)
	}
	return s.socket.Answered(p.ping)
}
