package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/valyala/fasthttp"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/store"
)

// download serves a file. With a good token it is free of the address's rate and ban.
func (s *Server) download(r *Request) error {
	ticket, err := s.opts.Files.Redeem(r.Context(), r.Query("token"))
	if err != nil {
		return cmp.Or(r.Limit(), err)
	}
	if err = r.occupy(); err == nil {
		err = s.serveFile(r, ticket)
	}
	if errors.Is(err, store.ErrNotFound) {
		return Refuse(http.StatusNotFound, "the file has been received or has expired")
	}
	return err
}

func (s *Server) serveFile(r *Request, ticket files.Ticket) error {
	file, err := s.opts.Files.Download(r.Context(), ticket)
	if err != nil {
		return err
	}
	r.Afterwards(file.Close)

	header, tag := &r.HTTP.Response.Header, `"`+file.MessageID.String()+`"`
	status, first, last := http.StatusOK, 0, int(file.Size)-1
	if wanted := r.Header("Range"); oneRange.MatchString(wanted) && cmp.Or(r.Header("If-Range"), tag) == tag {
		status = http.StatusPartialContent
		if first, last, err = fasthttp.ParseByteRange([]byte(wanted), int(file.Size)); err != nil {
			header.Set("Content-Range", fmt.Sprintf("bytes */%d", file.Size))
			return Refuse(http.StatusRequestedRangeNotSatisfiable, "the range lies outside the file")
		}
	}
	length := last - first + 1
	if r.HTTP.IsHead() {
		header.SetContentLength(length)
	} else {
		body, err := file.Open(r.Context(), int64(first), int64(length))
		if err != nil {
			return err
		}
		r.HTTP.SetBodyStream(body, length)
	}
	describe(r.HTTP, status, "application/octet-stream")
	header.Set("Accept-Ranges", "bytes")
	header.Set("ETag", tag)
	if status == http.StatusPartialContent {
		header.SetContentRange(first, last, int(file.Size))
	}
	return nil
}

// oneRange is the Range that is honoured. HTTP lets a server answer any other with the whole file.
var oneRange = regexp.MustCompile(`^bytes=(\d+-\d*|-\d+)$`)
