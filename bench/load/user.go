//go:build linux

package load

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sys/unix"

	"wiltkey-relay/bench/wire"
)

const (
	// retryAfter is how soon a user who was turned away dials again.
	retryAfter = 250 * time.Millisecond
	// receiptPatience is long because a store that syncs each message gives its first receipt late.
	receiptPatience = 5 * time.Minute
)

// Dialect is the protocol of one kind of server.
type Dialect interface {
	// upgrades tells whether a socket begins with a WebSocket handshake.
	upgrades() bool
	// opcode is that of the frames that carry messages.
	opcode() ws.OpCode
	// greet is called when the socket can carry frames.
	greet(u *User)
	// receive is given the payload of each data frame.
	receive(u *User, payload []byte) error
	// address returns what precedes an envelope of this size in a frame.
	address(from *User, to []*User, size int) []byte
	// spell returns the envelope as it travels, and what follows it in a frame.
	spell(envelope []byte) (spelled []byte, suffix string)
	// askReceipt has u.receipts counted down once all that u has sent is safe.
	askReceipt(u *User)
}

// Endpoint is where a server takes sockets.
type Endpoint struct {
	Addr       netip.AddrPort // IPv4
	Host, Path string
}

type state uint8

const (
	away state = iota
	upgrading
	joining
	online
	leaving
)

// User is one device. Set its exported fields before it first joins.
type User struct {
	Endpoint Endpoint
	// Audience is whom it writes to, for a server that must be told in advance.
	Audience []*User
	// Group is the number, from 1, of the group that it and its audience form; or 0.
	Group int
	// Mailbox says that it will get mail while it is away.
	Mailbox bool

	engine *Engine
	number uint32
	socket *socket
	state  state
	dialed time.Duration
	next   func() // what follows the joining or leaving that is under way

	receipts int // asked for and not yet given
	device   device
	stream   []byte // the start of a NATS operation
	greeted  bool   // NATS has had this socket's CONNECT
	enrolled bool   // JetStream has its consumer
}

// Users makes n users who are away.
func (e *Engine) Users(n int, endpoint Endpoint) []*User {
	users := make([]*User, n)
	for i := range users {
		users[i] = &User{Endpoint: endpoint, engine: e, number: e.users}
		e.users++
	}
	return users
}

// Join logs users in, with at most atOnce of them under way.
func (e *Engine) Join(users []*User, atOnce int) {
	e.each("logins unfinished", users, atOnce, (*User).join)
}

// Leave has users close their sockets in good order.
func (e *Engine) Leave(users []*User) {
	e.each("sockets not closed by the server", users, len(users), (*User).leave)
}

// Move resets the sockets of users, with all that they have not read, and gives them another endpoint.
func (e *Engine) Move(users []*User, to Endpoint) {
	for _, u := range users {
		if u.socket != nil && u.socket.fd >= 0 {
			u.socket.reset()
		}
		u.state, u.Endpoint = away, to
	}
}

// Visit has a user who is away log in and leave at once, and then calls done.
func (u *User) Visit(done func()) { u.join(func() { u.leave(done) }) }

func (e *Engine) each(what string, users []*User, atOnce int, begin func(u *User, done func())) {
	left := len(users)
	var next func()
	next = func() {
		if len(users) > 0 {
			u := users[0]
			users = users[1:]
			e.later(func() { begin(u, func() { left--; next() }) })
		}
	}
	for range atOnce {
		next()
	}
	e.Await(what, func() int { return left })
}

// Receipts returns once the server has vouched for all that users have sent.
func (e *Engine) Receipts(users []*User) {
	for _, u := range users {
		if e.err == nil {
			u.receipts++
			e.dialect.askReceipt(u)
			u.flush()
		}
	}
	e.await(receiptPatience, "receipts missing", func() (left int) {
		for _, u := range users {
			left += u.receipts
		}
		return left
	})
}

func (u *User) join(done func()) {
	u.next, u.dialed = done, u.engine.clock()
	u.dial()
}

func (u *User) dial() {
	e := u.engine
	if u.socket = e.dial(u.Endpoint.Addr, u); u.socket == nil {
		return
	}
	if e.dialect.upgrades() {
		// An address for each user keeps the relay's limits per address out of the way.
		host := e.network + u.number
		u.state = upgrading
		e.out = fmt.Appendf(e.out, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: d2lsdGtleS1iZW5jaC0wMQ==\r\nX-Real-IP: 10.%d.%d.%d\r\n\r\n",
			u.Endpoint.Path, u.Endpoint.Host, byte(host>>16), byte(host>>8), byte(host))
	} else {
		u.state = joining
		e.dialect.greet(u)
	}
	u.flush()
}

// welcomed is called by the dialect when the login is complete.
func (u *User) welcomed() {
	e := u.engine
	u.state = online
	e.Logins = append(e.Logins, e.now-u.dialed)
	u.next()
}

// leave waits for the server to close first, so that no port of the load lingers in TIME_WAIT.
func (u *User) leave(done func()) {
	u.state, u.next = leaving, done
	u.say(ws.OpClose, ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
	u.flush()
}

// say adds a frame to the write that flush makes. Only one user at a time may have said something.
func (u *User) say(op ws.OpCode, payload []byte) {
	u.engine.out = wire.AppendFrame(u.engine.out, op, payload)
}

func (u *User) flush() {
	e := u.engine
	if len(e.out) > 0 && u.socket.fd >= 0 {
		u.socket.write(e.out)
	}
	e.out = e.out[:0]
}

func (u *User) read(data []byte) (used int) {
	e := u.engine
	defer u.flush()
	if u.state == upgrading {
		if used = u.readUpgrade(data); u.state != joining {
			return used
		}
	}
	for frame, whole := wire.CutFrame(data[used:]); whole; frame, whole = wire.CutFrame(data[used:]) {
		used += frame.Size
		switch payload := frame.Unmask(); {
		case frame.Op.IsData():
			if err := e.dialect.receive(u, payload); err != nil {
				e.Fail(fmt.Errorf("user %d: %w", u.number, err))
			}
		case u.state == leaving:
		case frame.Op == ws.OpPing:
			u.say(ws.OpPong, payload)
		case frame.Op == ws.OpPong:
			u.receipts--
		case frame.Op == ws.OpClose && u.state == online:
			code, reason := ws.ParseCloseFrameData(payload)
			e.Fail(fmt.Errorf("user %d: closed by the server with %d %q", u.number, code, reason))
		}
	}
	return used
}

func (u *User) readUpgrade(data []byte) int {
	status, size, err := cutResponse(data)
	switch {
	case size == 0:
		u.engine.Fail(err)
	case status == http.StatusSwitchingProtocols:
		u.state = joining
		u.engine.dialect.greet(u)
	case status == http.StatusServiceUnavailable:
		u.socket.reset()
		u.retry()
	default:
		u.engine.Fail(fmt.Errorf("user %d: the upgrade was answered with status %d", u.number, status))
	}
	return size
}

func (u *User) ended(cause error) {
	switch {
	case u.state == leaving:
		u.state = away
		u.next()
	case u.state == online || errors.Is(cause, unix.ECONNREFUSED):
		u.engine.Fail(fmt.Errorf("user %d: %w", u.number, cause))
	default:
		u.retry()
	}
}

func (u *User) retry() {
	e := u.engine
	u.state = away
	e.Retries++
	e.timers = append(e.timers, timer{e.now + retryAfter, u.dial})
}
