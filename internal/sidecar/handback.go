package sidecar

import (
	"fmt"
	"io"
	"net"
	"net/http"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
)

const socketPath = "/ws"

// handBack returns a kept-alive connection to the event loops when it asks for a WebSocket. They
// judge the very bytes that are judged here, so no socket goes to and fro.
func handBack(r *Request) error {
	header := &r.HTTP.Request.Header
	head := fmt.Appendf(nil, "%s %s %s\r\n%s", header.Method(), header.RequestURI(), header.Protocol(), header.RawHeaders())
	c := r.conn
	handed, ok := c.Conn.(*loop.HandedConn)
	if !ok || !frame.IsUpgrade(head, socketPath) || frame.HeadLen(head) != len(head) {
		r.HTTP.Response.Header.Set("Upgrade", "websocket")
		return Refuse(http.StatusUpgradeRequired,
			"this endpoint takes a WebSocket upgrade; a proxy must pass on the Upgrade and Connection headers")
	}
	return r.Hijack(func(buffered net.Conn) {
		c.drained = true
		behind, _ := io.ReadAll(buffered)
		_ = handed.HandBack(append(head, behind...)) // it closes the socket if it fails
	})
}
