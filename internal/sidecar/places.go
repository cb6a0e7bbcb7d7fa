package sidecar

import (
	"net"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"
)

// start serves a connection if there is room, or if another has less claim to its place.
func (s *Server) start(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) >= s.limits.conns {
		if spare := s.spareLocked(); spare != nil {
			s.evictLocked(spare)
		}
	}
	if s.closing || len(s.conns) >= s.limits.conns {
		return false
	}
	s.conns[c] = struct{}{}
	c.waiting = s.waiting.PushBack(c)
	s.serving.Go(func() {
		_ = s.http.ServeConn(c)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forgetLocked(c)
	})
	return true
}

// spareLocked returns the connection that has waited longest for a request, or else one of the
// address that has the most requests under way, if that is more than its fair share.
func (s *Server) spareLocked() (spare *conn) {
	if longest := s.waiting.Front(); longest != nil {
		return longest.Value.(*conn)
	}
	most := s.limits.fairShare
	for c := range s.conns {
		if c.occupant != nil && s.byAddress[*c.occupant] > most {
			spare, most = c, s.byAddress[*c.occupant]
		}
	}
	return spare
}

func (s *Server) evictLocked(c *conn) {
	s.forgetLocked(c)
	_ = c.Conn.Close()
}

func (s *Server) forgetLocked(c *conn) {
	s.stopWaitingLocked(c)
	s.vacateLocked(c)
	delete(s.conns, c)
}

func (s *Server) stopWaitingLocked(c *conn) {
	if c.waiting != nil {
		s.waiting.Remove(c.waiting)
		c.waiting = nil
	}
}

// begin keeps a connection open for its request, and tells whether it still is.
func (s *Server) begin(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWaitingLocked(c)
	_, open := s.conns[c]
	return open
}

// noteState learns when an answer has been written, or never will be.
func (s *Server) noteState(socket net.Conn, state fasthttp.ConnState) {
	if state == fasthttp.StateNew || state == fasthttp.StateActive {
		return
	}
	c := socket.(*conn)
	c.endRequest()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, open := s.conns[c]; {
	case state != fasthttp.StateIdle, !open, c.waiting != nil:
	case s.closing:
		s.evictLocked(c)
	default:
		c.waiting = s.waiting.PushBack(c)
	}
}

// occupy keeps one address from taking all connections with slow requests.
func (r *Request) occupy() error {
	s := r.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byAddress[r.Address] >= s.limits.perAddress {
		s.limited.Add(1)
		return &Error{http.StatusTooManyRequests, "too many requests from this address are under way", 5 * time.Second}
	}
	s.byAddress[r.Address]++
	r.conn.occupant = &r.Address
	r.Afterwards(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.vacateLocked(r.conn)
	})
	return nil
}

func (s *Server) vacateLocked(c *conn) {
	if address := c.occupant; address != nil {
		c.occupant = nil
		if s.byAddress[*address]--; s.byAddress[*address] == 0 {
			delete(s.byAddress, *address)
		}
	}
}
