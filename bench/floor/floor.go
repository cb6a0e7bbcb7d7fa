//go:build linux

// Package floor is the least that a confirming relay can do: an epoll loop that copies frames
// between sockets without unmasking them, adds a ping at most every 250 ms a socket, and reads the
// pong. What it costs is the kernel's share of any relay's work.
//
// A client opens with a binary frame of big-endian uint32s: its own number, then those of its
// audience. The floor answers with an empty binary frame, and from then on copies the client's text
// frames to that audience.
package floor

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sys/unix"

	"wiltkey-relay/bench/poll"
	"wiltkey-relay/bench/wire"
)

const pingEvery = 250 * time.Millisecond

var (
	ping    = ws.MustCompileFrame(ws.NewPingFrame(make([]byte, 8)))
	welcome = ws.MustCompileFrame(ws.NewBinaryFrame(nil))
)

type socket struct {
	fd              int // -1 once closed
	audience        []*user
	nextPing        time.Duration
	partial, unsent []byte
}

type user struct{ socket *socket }

// copier belongs to the goroutine that runs Serve.
type copier struct {
	poller  *poll.Poller
	sockets map[int32]*socket
	users   map[uint32]*user
	now     time.Duration
	in, out []byte
}

// Serve copies until the process ends. While there is traffic, it lets events gather for the given
// time between rounds.
func Serve(addr netip.AddrPort, gather time.Duration) error {
	poller, err := poll.New(1024)
	if err != nil {
		return err
	}
	listener, err := listen(addr, poller)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", addr, err)
	}
	c := copier{poller: poller, sockets: map[int32]*socket{}, users: map[uint32]*user{}, in: make([]byte, 64<<10)}
	start, timeout := time.Now(), time.Second
	for {
		events := poller.Wait(timeout)
		c.now, timeout = time.Since(start), time.Second
		for _, event := range events {
			if int(event.Fd) == listener {
				if err := c.accept(listener); err != nil {
					return fmt.Errorf("accept: %w", err)
				}
			} else if s := c.sockets[event.Fd]; s != nil {
				c.flush(s)
				c.read(s)
			}
		}
		if gather > 0 && len(events) > 0 {
			poll.Sleep(gather)
			timeout = 0
		}
	}
}

func listen(addr netip.AddrPort, poller *poll.Poller) (int, error) {
	fd, err := poll.Socket()
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}); err != nil {
		return 0, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return 0, err
	}
	return fd, poller.Add(fd, unix.EPOLLIN)
}

func (c *copier) accept(listener int) error {
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_NONBLOCK)
		if err == unix.EAGAIN || err == unix.ECONNABORTED {
			return nil
		} else if err != nil {
			return err
		}
		c.sockets[int32(fd)] = &socket{fd: fd}
		if err := c.poller.Add(fd, unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLET); err != nil {
			return err
		}
	}
}

// read takes a short read to mean that the socket is drained, which saves a system call.
func (c *copier) read(s *socket) {
	for s.fd >= 0 {
		n, err := poll.Read(s.fd, c.in)
		if err != nil {
			c.close(s)
			return
		}
		c.forward(s, c.in[:n])
		if n < len(c.in) {
			return
		}
	}
}

func (c *copier) forward(s *socket, data []byte) {
	if s.partial != nil {
		s.partial = append(s.partial, data...)
		data = s.partial
	}
	c.out = c.out[:0]
	for frame, whole := wire.CutFrame(data); whole; frame, whole = wire.CutFrame(data) {
		switch frame.Op {
		case ws.OpText:
			c.out = append(c.out, data[:frame.Size]...)
		case ws.OpBinary:
			c.introduce(s, frame.Unmask())
		}
		data = data[frame.Size:]
	}
	if len(data) == 0 {
		s.partial = nil
	} else if len(data) != len(s.partial) {
		s.partial = slices.Clone(data)
	}
	mail := len(c.out)
	if mail == 0 {
		return
	}
	c.out = append(c.out, ping...)
	for _, u := range s.audience {
		switch to := u.socket; {
		case to == nil:
		case c.now >= to.nextPing:
			to.nextPing = c.now + pingEvery
			c.write(to, c.out)
		default:
			c.write(to, c.out[:mail])
		}
	}
}

func (c *copier) introduce(s *socket, numbers []byte) {
	for at := 0; at+4 <= len(numbers); at += 4 {
		number := binary.BigEndian.Uint32(numbers[at:])
		if c.users[number] == nil {
			c.users[number] = &user{}
		}
		if at == 0 {
			c.users[number].socket = s
		} else {
			s.audience = append(s.audience, c.users[number])
		}
	}
	c.write(s, welcome)
}

func (c *copier) write(s *socket, data []byte) {
	if s.fd < 0 {
		return
	}
	if s.unsent == nil {
		n, err := poll.Write(s.fd, data)
		if err != nil {
			c.close(s)
			return
		}
		data = data[n:]
	}
	s.unsent = append(s.unsent, data...)
}

func (c *copier) flush(s *socket) {
	if data := s.unsent; data != nil {
		s.unsent = nil
		c.write(s, data)
	}
}

func (c *copier) close(s *socket) {
	delete(c.sockets, int32(s.fd))
	_ = unix.Close(s.fd)
	s.fd = -1
}
