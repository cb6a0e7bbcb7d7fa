package session

import (
	"fmt"
	"net/http"
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/internal/gate"
	"wiltkey-relay/loop"
)

// Path is where the relay's WebSocket lives.
const Path = "/ws"

// handshakeTime is how long a newcomer has for its whole request head.
const handshakeTime = 10 * time.Second

// Busy is the answer to a newcomer for whom there is no room.
var Busy = httpRefusal(http.StatusServiceUnavailable, "Retry-After: 5\r\n", "the relay is full")

var headTooLong = httpRefusal(http.StatusRequestHeaderFieldsTooLarge, "", "the request's headers are too long")

func httpRefusal(status int, headers, reason string) []byte {
	body := `{"error":"` + reason + `"}`
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n%sContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), headers, len(body), body)
}

// readHead collects the request head, and returns how much of input it used.
func (s *session) readHead(input []byte) int {
	all, before := input, s.partial.Len()
	if before > 0 {
		s.partial = s.conn.Budget().Append(s.partial, input)
		all = s.partial.Bytes
	}
	// The blank line cannot begin much before the new input.
	from := max(before-len("\r\n\r"), 0)
	length := frame.HeadLen(all[from:min(len(all), frame.MaxHead)])
	switch {
	case length > 0:
		length += from
	case len(all) >= frame.MaxHead:
		s.refuseRequest(headTooLong, badHandshake)
		return len(input)
	case len(all) > loop.Allowance && s.conn.Budget().Spent():
		s.refuseRequest(Busy, turnedAway)
		return len(input)
	default:
		if before == 0 {
			s.partial = s.conn.Budget().Append(nil, input)
		}
		return len(input)
	}

	if !frame.IsUpgrade(all[:length], Path) {
		s.conn.HandOff(all)
		return len(input)
	}
	s.upgrade(all[:length])
	s.dropPartial()
	return length - before
}

func (s *session) upgrade(head []byte) {
	if s.hub.logins.queued() >= maxQueuedLogins {
		s.refuseRequest(Busy, turnedAway)
		return
	}
	var room [256]byte
	response, request, err := frame.Upgrade(room[:0], head)
	if err != nil {
		s.refuseRequest(response, badHandshake)
		return
	}
	s.queue(response)
	s.phase = loggingIn
	s.login = s.hub.Gate.Begin(s.hub.Resolver.Client(s.conn.Peer(), request.ForwardedFor, request.RealIP))
	s.reply(s.login.AppendChallenge(room[:0]))
	s.allow(gate.AuthTimeout)
}

func (s *session) refuseRequest(response []byte, why ending) {
	s.hub.ended[why].Add(1)
	s.queue(response)
	s.phase = deaf
	s.allow(partingTime)
	s.conn.Finish()
}
