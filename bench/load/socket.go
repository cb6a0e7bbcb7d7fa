//go:build linux

package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"wiltkey-relay/bench/poll"
)

// perSource is how many descriptors share a loopback source address. Connecting slows down sharply
// once half of an address's ephemeral ports are taken.
const perSource = 8000

// reader is the protocol on a socket.
type reader interface {
	// read returns how much of data it has used. The rest is offered again with what follows.
	read(data []byte) int
	// ended is called when the server has closed the socket, or it has failed.
	ended(cause error)
}

type socket struct {
	engine  *Engine
	fd      int // -1 once closed
	reader  reader
	partial []byte
	unsent  [][]byte
}

// dial returns nil if it has failed the engine.
func (e *Engine) dial(addr netip.AddrPort, r reader) *socket {
	fd, err := poll.Socket()
	if err != nil {
		e.Fail(fmt.Errorf("%w (raise ulimit -n, or use -scale)", err))
		return nil
	}
	s := &socket{engine: e, fd: fd, reader: r}
	for fd >= len(e.sockets) {
		e.sockets = append(e.sockets, nil)
	}
	e.sockets[fd] = s
	if err := errors.Join(connect(fd, addr), e.poller.Add(fd, unix.EPOLLIN)); err != nil {
		e.Fail(fmt.Errorf("dial %s: %w", addr, err))
		return nil
	}
	return s
}

func connect(fd int, addr netip.AddrPort) error {
	if addr.Addr().IsLoopback() && fd >= perSource {
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1); err != nil {
			return err
		}
		if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, byte(1 + fd/perSource)}}); err != nil {
			return err
		}
	}
	err := unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())})
	if errors.Is(err, unix.EINPROGRESS) {
		return nil
	}
	return err
}

func (s *socket) serve(events uint32) {
	if events&unix.EPOLLOUT != 0 {
		s.flush()
	}
	if events == unix.EPOLLOUT {
		return
	}
	e := s.engine
	n, err := poll.Read(s.fd, e.in)
	if err != nil {
		s.close()
		s.reader.ended(err)
		return
	}
	e.clock()
	s.partial = resume(s.partial, e.in[:n], s.reader.read)
}

// resume offers parse what was left over and what is fresh, and returns what is left over now.
func resume(left, fresh []byte, parse func([]byte) int) []byte {
	if len(left) == 0 {
		return append(left, fresh[parse(fresh):]...)
	}
	left = append(left, fresh...)
	if used := parse(left); used > 0 {
		return append([]byte(nil), left[used:]...)
	}
	return left
}

// write sends data, and copies what has to wait. A broken socket is left for its next read to find.
func (s *socket) write(data []byte) {
	if len(s.unsent) == 0 {
		n, err := poll.Write(s.fd, data)
		if errors.Is(err, unix.ECONNREFUSED) { // reported only once, so a read would miss it
			s.engine.Fail(err)
		}
		data = data[n:]
	}
	if len(data) > 0 {
		s.queue(slices.Clone(data))
	}
}

// queue sends data over the coming turns, without copying it.
func (s *socket) queue(data []byte) {
	if len(s.unsent) == 0 {
		s.engine.Fail(s.engine.poller.Change(s.fd, unix.EPOLLIN|unix.EPOLLOUT))
	}
	s.unsent = append(s.unsent, data)
}

func (s *socket) flush() {
	data := s.unsent[0]
	n, _ := poll.Write(s.fd, data[:min(len(data), chunk)])
	if s.unsent[0] = data[n:]; n < len(data) {
		return
	}
	if s.unsent = s.unsent[1:]; len(s.unsent) == 0 {
		s.engine.Fail(s.engine.poller.Change(s.fd, unix.EPOLLIN))
	}
}

// reset closes the socket without leaving its port in TIME_WAIT.
func (s *socket) reset() {
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	s.close()
}

func (s *socket) close() {
	s.engine.sockets[s.fd] = nil
	_ = unix.Close(s.fd)
	s.fd = -1
}

// cutResponse parses the head of an HTTP response. Its size is 0 if it is not all there yet.
func cutResponse(data []byte) (status, size int, err error) {
	end := bytes.Index(data, []byte("\r\n\r\n"))
	if end < 0 {
		return 0, 0, nil
	}
	head := data[:end+4]
	response, err := http.ReadResponse(bufio.NewReaderSize(bytes.NewReader(head), len(head)), nil)
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	return response.StatusCode, len(head), nil
}
