package session

import (
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
)

const (
	// An idle socket is pinged after keepAlive, less up to maxJitter, and closed after deadAfter.
	keepAlive = 50 * time.Second
	maxJitter = 5 * time.Second
	deadAfter = 75 * time.Second
	// partingTime is how long the relay reads on after its close frame.
	partingTime = 2 * time.Second
	// reviewEvery is how long a socket may hold memory from the budget before it is looked at.
	reviewEvery = time.Second
	// stalledAfter ends a socket that holds unsent output while others need the memory.
	stalledAfter = 3 * time.Second
)

// ending is a reason for which the relay ends a socket.
type ending uint8

const (
	badHandshake ending = iota
	turnedAway
	tooSlow
	refused
	brokeProtocol
	flooded
	replaced
	wentSilent
	stalled
	shutDown
	failed
)

var endings = [...]struct {
	name    string
	code    frame.Code
	message string // sent as an ERROR
}{
	badHandshake:  {name: "bad_handshake"},
	turnedAway:    {name: "turned_away"},
	tooSlow:       {"login_timeout", frame.PolicyViolation, "the login took too long"},
	refused:       {"login_refused", frame.PolicyViolation, ""},
	brokeProtocol: {name: "protocol_error"},
	flooded:       {"flood", frame.PolicyViolation, "too many messages"},
	replaced:      {"evicted", frame.Normal, ""},
	wentSilent:    {name: "silent"},
	stalled:       {name: "stalled_reader"},
	shutDown:      {"shutdown", frame.GoingAway, ""},
	failed:        {name: "internal_error"},
}

// allow sets the deadline of the present phase.
func (s *session) allow(d time.Duration) {
	s.deadline = s.conn.Now() + d
	s.conn.WakeAt(s.deadline)
}

func (s *session) reviewSoon() {
	if s.phase == chatting && s.deadline == 0 {
		s.allow(reviewEvery)
	}
}

// Alarm implements loop.Handler.
func (s *session) Alarm() {
	now := s.conn.Now()
	switch {
	case s.phase == chatting:
		s.review(now)
		s.checkMail(now)
		s.checkLife(now)
	case now < s.deadline:
		s.conn.WakeAt(s.deadline)
	case s.phase == handshaking:
		s.drop(tooSlow)
	case s.phase == parting && (s.hold == working || s.hold == settling):
		s.allow(partingTime) // messages may be waiting behind the relay's own delay
	case s.phase != loggingIn:
		s.conn.Close()
	case s.hold != working: // else the wait is the relay's, and onOutcome sets the next alarm
		s.end(tooSlow)
	}
}

// review takes back the budget's memory from a socket that is slow to send or to read.
func (s *session) review(now time.Duration) {
	if s.deadline == 0 {
		return
	}
	if now < s.deadline {
		s.conn.WakeAt(s.deadline)
		return
	}
	s.deadline = 0
	if s.partial.Len() > loop.Allowance {
		if s.hold == running {
			s.spool(false)
		} else {
			s.reviewSoon()
		}
	}
	if budget := s.conn.Budget(); s.conn.Unsent() > loop.Allowance {
		if budget.Overdrawn() || budget.Spent() && now-s.conn.Drained() >= stalledAfter {
			s.drop(stalled)
		}
		s.reviewSoon()
	}
}

func (s *session) checkMail(now time.Duration) {
	if s.mailDue > now {
		s.conn.WakeAt(s.mailDue)
	} else if s.mailDue != 0 {
		s.conn.Poke()
	}
	if s.transfers != nil {
		s.checkInline()
	}
}

func (s *session) checkLife(now time.Duration) {
	if s.hold == working || s.hold == settling {
		s.conn.Touch() // the silence is the relay's own
	}
	moved := s.conn.Moved()
	probeAt := moved + keepAlive - maxJitter*time.Duration(s.jitter)/256
	switch {
	case s.phase != chatting:
	case now < probeAt:
		s.conn.WakeAt(probeAt)
	case s.probedAt < probeAt:
		s.probedAt, s.undelivered = now, int32(s.conn.Undelivered())
		s.ping()
		s.conn.WakeAt(moved + deadAfter)
	case now < moved+deadAfter:
		s.conn.WakeAt(moved + deadAfter)
	case s.conn.Undelivered() < int(s.undelivered):
		// A slow phone is still taking what the kernel holds, with the ping behind it.
		s.conn.Touch()
		s.conn.WakeAt(now)
	default:
		s.drop(wentSilent)
	}
}

// ping queues a ping. Replies go out ahead of any mail that is still to be written, so its number
// covers only what has gone before.
func (s *session) ping() uint32 {
	frames, number := s.socket.AppendPing(nil, s.conn.Now())
	s.queue(frames)
	return number
}

// Leave implements loop.Handler.
func (s *session) Leave() {
	if s.phase == handshaking {
		s.conn.Close()
		return
	}
	s.end(shutDown)
}

// end closes the socket in good order.
func (s *session) end(why ending) {
	if s.phase < parting {
		s.hub.ended[why].Add(1)
		if message := endings[why].message; message != "" {
			s.reply(proto.AppendError(nil, message))
		}
		if s.socket != nil {
			s.ping() // a last chance to confirm, which spares the user a repeat
		}
		s.sayGoodbye(endings[why].code)
	}
	if s.phase == parting && why != shutDown && why != replaced {
		s.phase = dismissed
	}
}

// sayGoodbye sends the close frame, behind which nothing is written.
func (s *session) sayGoodbye(code frame.Code) {
	if s.phase >= parting {
		return
	}
	s.queue(frame.AppendClose(nil, code))
	s.phase = parting
	s.allow(partingTime)
	if s.socket != nil {
		s.socket.Leave()
	}
}

// drop closes the socket at once.
func (s *session) drop(why ending) {
	s.hub.ended[why].Add(1)
	s.conn.Close()
}

// Closed implements loop.Handler.
func (s *session) Closed() {
	s.phase = closed
	if s.socket != nil {
		s.socket.Leave()
	}
	s.dropPartial()
	s.conn.Budget().Return(s.replies)
	s.replies = nil
	if s.hold != working {
		s.release()
	}
}

// release frees the transfers of a closed session, once no worker has its upload.
func (s *session) release() {
	if s.transfers != nil {
		s.dropUpload()
		s.dropLong()
	}
}
