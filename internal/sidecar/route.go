package sidecar

import (
	"cmp"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/valyala/fasthttp"

	"wiltkey-relay/proto"
)

// MaxBody is the longest body that a Route takes, unless it says otherwise.
const MaxBody = 64 << 10

// Route is one endpoint. A GET route answers HEAD too.
type Route struct {
	Method, Path string
	// Handle runs on the connection's goroutine, once the method, the address's ban and rate, and
	// the declared length have passed. It answers through the Request, or returns an error: an
	// *Error or a known refusal of the store, the router or files is shown, and any other is a 500.
	Handle func(*Request) error
	// Unlimited skips the ban and the rate. The handler may still apply them with Request.Limit.
	Unlimited bool
	// BanStatus is what a banned address gets; 0 means 403.
	BanStatus int
	// MaxBody replaces the constant of that name, unless it is 0.
	MaxBody int64
}

func (s *Server) builtInRoutes() []Route {
	return []Route{
		{Method: http.MethodGet, Path: "/", Handle: introduce, Unlimited: true},
		{Method: http.MethodGet, Path: "/ping", Handle: s.ping, Unlimited: true},
		{Method: http.MethodGet, Path: socketPath, Handle: handBack, Unlimited: true},
		{Method: http.MethodGet, Path: AddressPath, Handle: s.reportAddress},
		{Method: http.MethodGet, Path: "/api/v1/pow/challenge", Handle: s.challenge},
		{Method: http.MethodPost, Path: "/api/v1/queue/post", Handle: s.post, MaxBody: proto.MaxWireMessage},
		// The app deletes its device token on any 403 from here.
		{Method: http.MethodGet, Path: "/api/v1/queue/status", Handle: s.status, BanStatus: http.StatusTooManyRequests},
		{Method: http.MethodGet, Path: "/api/v1/file", Handle: s.download, Unlimited: true},
	}
}

func routesByPath(routes []Route) map[string]*Route {
	byPath := make(map[string]*Route)
	for _, route := range routes {
		route.BanStatus, route.MaxBody = cmp.Or(route.BanStatus, http.StatusForbidden), cmp.Or(route.MaxBody, MaxBody)
		byPath[route.Path] = &route
	}
	return byPath
}

// expect spares a client that asks first from sending a body that would be refused.
func (s *Server) expect(ctx *fasthttp.RequestCtx) int {
	r := s.newRequest(ctx)
	if r.attempt(r.admit) {
		return http.StatusContinue
	}
	r.conclude()
	return ctx.Response.StatusCode()
}

func (s *Server) handle(ctx *fasthttp.RequestCtx) {
	r := ctx.Conn().(*conn).request // expect may have admitted it
	if r == nil {
		if r = s.newRequest(ctx); !r.attempt(r.admit) {
			r.conclude()
			return
		}
	}
	r.attempt(func() error { return r.route.Handle(r) })
	r.conclude()
}

// attempt answers with step's error or panic, and tells whether there was none.
func (r *Request) attempt(step func() error) (ok bool) {
	defer func() {
		if cause := recover(); cause != nil {
			r.server.panicky.Add(1)
			r.server.opts.Log.Error("a request's handler panicked", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
			r.refuse(errInternal)
		}
	}()
	err := step()
	if err != nil {
		r.refuse(err)
	}
	return err == nil
}

func (r *Request) admit() error {
	if !r.server.begin(r.conn) {
		return Refuse(http.StatusServiceUnavailable, "the connection is being closed")
	}
	r.route = r.server.routes[string(r.HTTP.Path())]
	switch {
	case r.route == nil:
		return Refuse(http.StatusNotFound, "there is no such endpoint")
	case string(r.HTTP.Method()) != r.route.Method && (!r.HTTP.IsHead() || r.route.Method != http.MethodGet):
		allowed := r.route.Method
		if allowed == http.MethodGet {
			allowed += ", " + http.MethodHead
		}
		r.HTTP.Response.Header.Set("Allow", allowed)
		return Refuse(http.StatusMethodNotAllowed, "this endpoint takes "+r.route.Method)
	case r.body.declared > r.route.MaxBody:
		return r.errBodyTooLong()
	case r.route.Unlimited:
		return nil
	}
	if err := r.Limit(); err != nil {
		return err
	}
	return r.occupy()
}

// Limit applies the address's ban, and counts the request against its rate.
func (r *Request) Limit() error {
	s := r.server
	if left := s.opts.Guard.Banned(s.ctx, r.Address); left > 0 {
		s.banned.Add(1)
		return &Error{r.route.BanStatus, "this address is banned for a while, after repeated failed checks", left}
	}
	if ok, wait := s.opts.Guard.Request(s.ctx, r.Address); !ok {
		s.limited.Add(1)
		return &Error{http.StatusTooManyRequests, "too many requests from this address", wait}
	}
	return nil
}

// conclude ends a connection whose body is not read to its end, lest the rest pass for a request.
func (r *Request) conclude() {
	if r.HTTP.Hijacked() {
		return
	}
	if !r.body.ended {
		r.conn.unread = true
		r.HTTP.SetConnectionClose()
	}
	r.server.count(r.HTTP.Response.StatusCode())
}

func (s *Server) count(status int) { s.answers[min(status/100, len(s.answers)-1)].Add(1) }
