package sidecar

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"

	"github.com/valyala/fasthttp"

	"wiltkey-relay/limiter"
)

// Request is one HTTP request and its answer. It is its handler's until that returns.
type Request struct {
	// HTTP is for what the methods here do not cover. Read the body only through Body or Decode.
	HTTP *fasthttp.RequestCtx
	// Address is the client's, behind any trusted proxies.
	Address limiter.Address

	server   *Server
	conn     *conn
	route    *Route
	body     body
	cleanups []func()
}

func (s *Server) newRequest(ctx *fasthttp.RequestCtx) *Request {
	client := s.opts.Resolver.Client(origin(ctx))
	r := &Request{HTTP: ctx, Address: s.opts.Resolver.Hash(client), server: s, conn: ctx.Conn().(*conn)}
	r.body = newBody(r)
	r.conn.request = r
	return r
}

// origin is all that a request says of where it comes from.
func origin(ctx *fasthttp.RequestCtx) (peer netip.Addr, forwardedFor, realIP []byte) {
	joined := func(name string) []byte { return bytes.Join(ctx.Request.Header.PeekAll(name), []byte(",")) }
	return ctx.RemoteAddr().(*net.TCPAddr).AddrPort().Addr(), joined("X-Forwarded-For"), joined("X-Real-IP")
}

// Context ends only when a shutdown runs out of time, so a client that hangs up leaves no step
// half done.
func (r *Request) Context() context.Context { return r.server.ctx }

// Query returns a parameter of the URL, or "".
func (r *Request) Query(name string) string { return string(r.HTTP.QueryArgs().Peek(name)) }

// Header returns a header of the request, or "".
func (r *Request) Header(name string) string { return string(r.HTTP.Request.Header.Peek(name)) }

// Reply answers with value as JSON.
func (r *Request) Reply(status int, value any) error { return reply(r.HTTP, status, value) }

// replyStatus answers with a bare status, unless there is an error to return.
func replyStatus(r *Request, status string, err error) error {
	if err != nil {
		return err
	}
	return r.Reply(http.StatusOK, map[string]string{"status": status})
}

func reply(ctx *fasthttp.RequestCtx, status int, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	describe(ctx, status, "application/json")
	ctx.SetBody(text)
	return nil
}

// describe keeps caches from storing an answer, and browsers from guessing at it.
func describe(ctx *fasthttp.RequestCtx, status int, contentType string) {
	ctx.SetStatusCode(status)
	ctx.SetContentType(contentType)
	ctx.Response.Header.Set("Cache-Control", "no-store")
	ctx.Response.Header.Set("X-Content-Type-Options", "nosniff")
}

// Afterwards calls f once the answer has been written, or the connection is lost.
func (r *Request) Afterwards(f func()) { r.cleanups = append(r.cleanups, f) }

// Hijack sends no answer. Once the handler has returned, it calls take on a new goroutine with the
// connection, which has no deadlines, reads on behind the request, and is take's to close.
func (r *Request) Hijack(take func(net.Conn)) error {
	if !r.body.ended {
		return Refuse(http.StatusBadRequest, "an upgrade must have no body")
	}
	c := r.conn
	r.HTTP.HijackSetNoResponse(true)
	r.HTTP.Hijack(func(buffered net.Conn) {
		c.hijacked = true
		take(buffered)
	})
	return nil
}
