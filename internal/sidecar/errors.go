package sidecar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"wiltkey-relay/frame"
	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/store"
)

// Error is a refusal that the client gets to see, as {"error": Message}.
type Error struct {
	Status  int
	Message string
	// RetryAfter becomes the header of that name, unless it is 0.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Refuse returns an Error.
func Refuse(status int, message string) *Error { return &Error{Status: status, Message: message} }

var errInternal = Refuse(http.StatusInternalServerError, "the relay failed to serve this request")

// knownRefusals gives a status to the errors of other packages whose texts are fit to show.
var knownRefusals = []struct {
	status     int
	retryAfter time.Duration
	errs       []error
}{
	{http.StatusForbidden, 0, []error{files.ErrNeedsPlus, files.ErrBadToken}},
	{http.StatusNotFound, 0, []error{store.ErrNotFound}},
	{http.StatusRequestTimeout, 0, []error{files.ErrTooSlow}},
	{http.StatusRequestEntityTooLarge, 0, []error{files.ErrTooBig}},
	{http.StatusLocked, 0, []error{router.ErrBlocked}},
	{http.StatusTooManyRequests, 15 * time.Second, []error{files.ErrTooMany, files.ErrTooFast, files.ErrTooManyDownloads}},
	{http.StatusServiceUnavailable, 5 * time.Second, []error{store.ErrUnavailable, router.ErrBusy, files.ErrBusy, context.Canceled}},
	{http.StatusInsufficientStorage, 0, []error{
		store.ErrShareFull, store.ErrQueueFull, store.ErrSenderFull, store.ErrStorageFull, store.ErrFilesFull, files.ErrSpoolFull,
	}},
}

// refusalOf returns nil for an error that clients may not see.
func refusalOf(err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	for _, known := range knownRefusals {
		for _, cause := range known.errs {
			if errors.Is(err, cause) {
				return &Error{known.status, cause.Error(), known.retryAfter}
			}
		}
	}
	return nil
}

func (r *Request) refuse(err error) {
	refusal := refusalOf(err)
	if refusal == nil {
		r.server.opts.Log.Error("a request failed", "endpoint", r.route.Path, "error", err)
		refusal = errInternal
	}
	refusal.write(r.HTTP)
}

func (e *Error) write(ctx *fasthttp.RequestCtx) {
	if e.RetryAfter > 0 {
		ctx.Response.Header.Set("Retry-After", strconv.Itoa(int((e.RetryAfter+time.Second-1)/time.Second)))
	}
	_ = reply(ctx, e.Status, map[string]string{"error": e.Message}) // strings always encode
}

// refuseMalformed answers what fasthttp could not read as a request.
func (s *Server) refuseMalformed(ctx *fasthttp.RequestCtx, err error) {
	refusal := Refuse(http.StatusBadRequest, "the request is not well-formed HTTP")
	if _, tooLong := errors.AsType[*fasthttp.ErrSmallBuffer](err); tooLong {
		refusal = Refuse(http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the request's head is over %d KB", frame.MaxHead>>10))
	} else if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, fasthttp.ErrTimeout) {
		refusal = errTooSlow
	}
	ctx.Conn().(*conn).unread = true
	refusal.write(ctx)
	s.count(refusal.Status)
}
