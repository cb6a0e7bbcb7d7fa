package frame

import (
	"bytes"
	"sync"

	"github.com/gobwas/ws"
)

// MaxHead is the longest HTTP head that a caller should collect.
const MaxHead = 16 << 10

// HeadLen returns the length of the HTTP head at the start of buf, through its blank line, or 0
// if it is not complete. Lines end in CRLF or a bare LF.
func HeadLen(buf []byte) int {
	for n := 0; ; {
		end := bytes.IndexByte(buf[n:], '\n')
		if end < 0 {
			return 0
		}
		blank := end == 0 || end == 1 && buf[n] == '\r'
		if blank && n > 0 {
			return n + end + 1
		}
		n += end + 1
	}
}

// IsUpgrade tells whether head is a GET of path, with any query, that asks for a WebSocket.
// Whether it asks properly is for Upgrade to say.
func IsUpgrade(head []byte, path string) bool {
	line, headers, _ := bytes.Cut(head, []byte("\n"))
	line, isGet := bytes.CutPrefix(line, []byte("GET "))
	target, _, _ := bytes.Cut(line, []byte(" "))
	target, _, _ = bytes.Cut(target, []byte("?"))
	if !isGet || string(target) != path {
		return false
	}
	for line := range bytes.Lines(headers) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		if bytes.EqualFold(name, []byte("Upgrade")) && bytes.EqualFold(bytes.TrimSpace(value), []byte("websocket")) {
			return true
		}
	}
	return false
}

// Request is what an upgrade request says about the client's address. Repeated headers are joined
// by commas. The slices are the caller's to keep.
type Request struct {
	ForwardedFor, RealIP []byte
}

// Upgrade answers the request in head, as measured by HeadLen. It appends the 101 to dst, or, along
// with an error, the HTTP refusal. Extensions and subprotocols are declined.
func Upgrade(dst, head []byte) (out []byte, req Request, err error) {
	h := handshakes.Get().(*handshake)
	h.head.Reset(head)
	h.out = dst
	_, err = h.upgrader.Upgrade(h)
	out, req = h.out, h.request
	h.head.Reset(nil)
	h.out, h.request = nil, Request{}
	handshakes.Put(h)

	// The library is silent on a request line that it cannot parse, and on a head that is cut short.
	if err != nil && len(out) == len(dst) {
		return append(out, badRequest...), req, ws.ErrMalformedRequest
	}
	return out, req, err
}

const badRequest = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

// handshake stands in for the connection that ws.Upgrader expects. One call of Upgrade owns it.
type handshake struct {
	upgrader ws.Upgrader
	head     bytes.Reader
	out      []byte
	request  Request
}

var handshakes = sync.Pool{New: func() any {
	h := new(handshake)
	h.upgrader.OnHeader = h.onHeader
	return h
}}

func (h *handshake) Read(p []byte) (int, error) { return h.head.Read(p) }

func (h *handshake) Write(p []byte) (int, error) {
	h.out = append(h.out, p...)
	return len(p), nil
}

// onHeader is given names in canonical case.
func (h *handshake) onHeader(name, value []byte) error {
	switch string(name) {
	case "X-Forwarded-For":
		h.request.ForwardedFor = join(h.request.ForwardedFor, value)
	case "X-Real-Ip":
		h.request.RealIP = join(h.request.RealIP, value)
	}
	return nil
}

func join(list, value []byte) []byte {
	if list == nil {
		return append([]byte{}, value...)
	}
	return append(append(list, ','), value...)
}
