package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

const (
	// acceptsPerRound keeps a storm of newcomers from delaying those who are connected.
	acceptsPerRound = 32
	// acceptRetry is the pause after the process has run out of descriptors or memory.
	acceptRetry = 50 * time.Millisecond
)

// acceptor is the listening socket. Once started it belongs to its loop.
type acceptor struct {
	server  *Server
	addr    net.Addr
	fd      int // -1 once closed
	loop    *eventLoop
	pending bool // the backlog may hold more
	warned  bool
}

func listen(s *Server, address string) (*acceptor, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	fd, err := duplicate(listener.(*net.TCPListener))
	if err != nil {
		return nil, err
	}
	// Accepted sockets inherit the option.
	if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("setting TCP_NODELAY: %w", err)
	}
	// Linux stalls a thread for tens of milliseconds each time it doubles the table of descriptors.
	// Asking for a high one has that done once, now.
	if high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, s.opts.MaxSockets); err == nil {
		_ = unix.Close(high)
	}
	return &acceptor{server: s, addr: listener.Addr(), fd: fd}, nil
}

// duplicate returns a descriptor of conn's socket that Go's own poller does not watch.
func duplicate(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

func (a *acceptor) start(l *eventLoop) {
	a.loop, l.acceptor = l, a
	if err := l.poller.AddRead(&netpoll.PollAttachment{FD: a.fd}, true); err != nil {
		a.server.fail(err)
	}
}

func (a *acceptor) close() {
	if a.fd >= 0 {
		_ = unix.Close(a.fd)
		a.fd, a.pending = -1, false
	}
}

func (a *acceptor) accept() {
	s := a.server
	for range acceptsPerRound {
		fd, peer, err := accept(a.fd)
		switch {
		case err == nil:
		case errors.Is(err, unix.EAGAIN):
			a.pending = false
			return
		case errors.Is(err, unix.ECONNABORTED), errors.Is(err, unix.EINTR):
			continue
		default:
			a.backOff(err)
			return
		}
		if s.sockets.Load() >= int64(s.opts.MaxSockets) {
			s.turnAway(fd, a.loop.input)
			continue
		}
		s.assign(fd, addressOf(peer), nil, a.loop)
	}
}

// backOff leaves newcomers in the kernel's backlog for a moment.
func (a *acceptor) backOff(err error) {
	if !a.warned {
		a.warned = true
		a.server.opts.Log.Warn("newcomers must wait: raise the descriptor limit or lower WK_MAX_SOCKETS", "error", err)
	}
	a.pending = false
	a.server.opts.Clock.AfterFunc(acceptRetry, func() {
		a.loop.post(func() { a.pending = a.fd >= 0 })
	})
}

// turnAway refuses and closes a socket.
func (s *Server) turnAway(fd int, scratch []byte) {
	s.turnedAway.Add(1)
	_, _ = write(fd, s.opts.Refusal)
	// Closing with unread input resets the connection, which may destroy the refusal.
	_, _ = read(fd, scratch)
	_ = unix.Close(fd)
}

// assign gives a socket to the next loop in turn. caller is the loop that calls, if one does.
func (s *Server) assign(fd int, peer netip.Addr, replay []byte, caller *eventLoop) {
	s.sockets.Add(1)
	s.served.Add(1)
	l := s.loops[s.nextLoop.Add(1)%uint32(len(s.loops))]
	if l == caller {
		l.open(fd, peer, replay)
	} else if !l.post(func() { l.open(fd, peer, replay) }) {
		s.discard(fd)
	}
}

// discard closes a socket that was assigned.
func (s *Server) discard(fd int) {
	_ = unix.Close(fd)
	s.sockets.Add(-1)
	if s.served.Add(-1) == 0 && s.closing.Load() {
		signal(s.emptied)
	}
}

func addressOf(peer unix.Sockaddr) netip.Addr {
	switch peer := peer.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(peer.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(peer.Addr).Unmap()
	}
	return netip.Addr{}
}
