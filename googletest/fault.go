package googletest

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Fault replaces an endpoint's answer. The zero Fault is no fault.
type Fault struct {
	Status int // 200 if zero
	// Body is sent as it is. If empty, an error status gets Google's error object, with a message
	// that quotes the URL, so that a client that logs such messages is caught.
	Body       string
	RetryAfter string
	Location   string
	// Hang waits until the client leaves or the server closes: after Body if there is one, else
	// before the status line.
	Hang bool
	// Drop closes the connection without a word.
	Drop bool
	// Processed lets the request take effect first: a token is decoded, a push is delivered.
	Processed bool
}

// Status is an error reply.
func Status(status int) Fault { return Fault{Status: status} }

// Throttle is a 429 whose Retry-After is in seconds.
func Throttle(wait time.Duration) Fault {
	return Fault{Status: http.StatusTooManyRequests, RetryAfter: strconv.Itoa(int(wait / time.Second))}
}

// ThrottleUntil is a 429 whose Retry-After is a date.
func ThrottleUntil(date time.Time) Fault {
	return Fault{Status: http.StatusTooManyRequests, RetryAfter: date.UTC().Format(http.TimeFormat)}
}

// Hang never answers.
func Hang() Fault { return Fault{Hang: true} }

// NotJSON is a 200 with a web page, as from a proxy.
func NotJSON() Fault { return Fault{Body: "<html><body>Sign in to use this network</body></html>"} }

// Script queues faults for an endpoint's next authorized requests, one each.
func (s *Server) Script(api API, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scripts[api] = append(s.scripts[api], faults...)
}

// Always sets the fault that an endpoint plays when none is queued.
func (s *Server) Always(api API, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standing[api] = fault
}

func (s *Server) nextFaultLocked(api API) *Fault {
	fault := s.standing[api]
	if script := s.scripts[api]; len(script) > 0 {
		fault, s.scripts[api] = script[0], script[1:]
	}
	if fault == (Fault{}) {
		return nil
	}
	return &fault
}

func (f *Fault) play(w http.ResponseWriter, r *http.Request) {
	if f.RetryAfter != "" {
		w.Header().Set("Retry-After", f.RetryAfter)
	}
	if f.Location != "" {
		w.Header().Set("Location", f.Location)
	}
	switch {
	case f.Body != "":
		w.WriteHeader(cmp.Or(f.Status, http.StatusOK))
		_, _ = io.WriteString(w, f.Body)
		_ = http.NewResponseController(w).Flush()
	case f.Status != 0 && !f.Hang && !f.Drop:
		failure(f.Status, "Cannot serve "+r.RequestURI).write(w)
	}
	if f.Hang {
		<-r.Context().Done()
	}
	if f.Hang || f.Drop {
		panic(http.ErrAbortHandler) // how net/http is told to cut a connection
	}
}
