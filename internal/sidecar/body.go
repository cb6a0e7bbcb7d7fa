package sidecar

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"
)

// minBodyRate is the pace in bytes a second below which a body runs out of time.
const minBodyRate = 2 << 10

// chunked is the length that fasthttp reports for a chunked body.
const chunked = -1

var (
	errTooSlow = Refuse(http.StatusRequestTimeout, "the request came too slowly")
	errCutOff  = Refuse(http.StatusBadRequest, "the body is cut off or badly chunked")
)

// body reads a request's body within the limits of length and time.
type body struct {
	request  *Request
	declared int64 // negative if the head does not say
	read     int64
	lag      time.Duration // behind minBodyRate; a fast start earns no credit
	ended    bool
}

func newBody(r *Request) body {
	declared := int64(r.HTTP.Request.Header.ContentLength())
	return body{request: r, declared: declared, ended: declared <= 0 && declared != chunked}
}

// Body returns the body as it arrives. Its errors are fit to return from a handler.
func (r *Request) Body() io.Reader { return &r.body }

func (b *body) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	r, start := b.request, time.Now()
	_ = r.conn.SetReadDeadline(start.Add(r.server.limits.stall - b.lag)) // on a closed socket, the read fails
	n, err := r.HTTP.RequestBodyStream().Read(p)
	b.read += int64(n)
	b.lag = max(b.lag+time.Since(start)-time.Duration(n)*time.Second/minBodyRate, 0)
	switch {
	case b.read > r.route.MaxBody:
		return 0, r.errBodyTooLong()
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF) && b.read >= b.declared:
		b.ended = true
		return n, io.EOF
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, errTooSlow
	}
	return n, errCutOff
}

func (r *Request) errBodyTooLong() error {
	return Refuse(http.StatusRequestEntityTooLarge, "the body is over "+humanize.IBytes(uint64(r.route.MaxBody)))
}

// Decode reads the body as JSON into value, which points to a struct.
func (r *Request) Decode(value any) error {
	text, err := io.ReadAll(r.Body())
	if err != nil {
		return err
	}
	var mismatch *json.UnmarshalTypeError
	switch err := json.Unmarshal(text, value); {
	case errors.As(err, &mismatch) && mismatch.Field != "":
		return Refuse(http.StatusBadRequest, fmt.Sprintf("%s has the wrong type", mismatch.Field))
	case err != nil:
		return Refuse(http.StatusBadRequest, "the body is not a well-formed JSON object")
	}
	return nil
}
