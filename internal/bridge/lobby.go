package bridge

import (
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/frame"
	"wiltkey-relay/internal/sidecar"
)

const (
	// handshakeTime is how long either side has to prove its key.
	handshakeTime = 10 * time.Second
	// maxUnproven is how many callers may be at that. One more closes the first, so that idle
	// strangers cannot keep a peer out.
	maxUnproven = 64
)

// lobby is the callers who have not proved a key yet. It is safe for concurrent use.
type lobby struct {
	mu      sync.Mutex
	closed  bool
	callers []net.Conn
	serving sync.WaitGroup
}

// enter tells whether the caller may stay. If so, serving counts it.
func (l *lobby) enter(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	if len(l.callers) >= maxUnproven {
		interrupt(l.callers[0])
		l.callers = l.callers[1:]
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTime))
	l.callers = append(l.callers, conn)
	l.serving.Add(1)
	return true
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callers = without(l.callers, conn)
}

// close waits for the callers, those who have become links included.
func (l *lobby) close() {
	l.mu.Lock()
	l.closed = true
	for _, conn := range l.callers {
		interrupt(conn)
	}
	l.mu.Unlock()
	l.serving.Wait()
}

// Route is the endpoint at which peers call, within the limits of any other request.
func (b *Bridge) Route() sidecar.Route {
	return sidecar.Route{Method: http.MethodGet, Path: Path, Handle: b.upgrade}
}

func (b *Bridge) upgrade(r *sidecar.Request) error {
	header := &r.HTTP.Request.Header
	head := fmt.Appendf(nil, "%s %s %s\r\n%s", header.Method(), Path, header.Protocol(), header.RawHeaders())
	response, _, err := frame.Upgrade(nil, head)
	switch {
	case err != nil:
		r.HTTP.Response.Header.Set("Upgrade", "websocket")
		return sidecar.Refuse(http.StatusUpgradeRequired, "relays link here by WebSocket; a proxy must pass on the Upgrade and Connection headers")
	case !b.ready.Load():
		return sidecar.Refuse(http.StatusServiceUnavailable, "the relay's database has not answered yet")
	}
	return r.Hijack(func(conn net.Conn) {
		defer conn.Close()
		if b.lobby.enter(conn) {
			defer b.lobby.serving.Done()
			b.accept(conn, response)
		}
	})
}

func (b *Bridge) accept(conn net.Conn, response []byte) {
	var caller *peer
	secured := tls.Server(newSocket(conn, conn, ws.StateServerSide), pinned(b.certificate, func(key ed25519.PublicKey) bool {
		for _, p := range b.peers {
			if p.Key.Equal(key) && !key.Equal(b.self) {
				caller = p
			}
		}
		return caller != nil
	}))
	var ahead time.Duration
	_, err := conn.Write(response)
	if err == nil {
		ahead, err = showClock(secured, b.router.Now)
	}
	if b.lobby.leave(conn); err != nil {
		b.turnedAway.Add(1)
		return
	}
	caller.serve(secured, ahead, false)
}
