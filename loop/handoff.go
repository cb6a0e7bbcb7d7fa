package loop

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// handedBacklog is how many sockets may wait for Accept before newcomers are turned away.
const handedBacklog = 1024

// Handed is the listener that yields the sockets of HandOff, as *HandedConn.
func (s *Server) Handed() net.Listener { return s.handed }

// HandOff takes the socket off its loop, and gives it to whoever accepts from Handed. They read
// replay first. The handler is closed.
func (c *Conn) HandOff(replay []byte) {
	s := c.loop.server
	defer c.Close()
	fd, err := unix.FcntlInt(uintptr(c.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	// The duplicate would keep the socket in the poller.
	_ = c.loop.poller.Delete(int(c.fd))
	if !s.handed.offer(handedSocket{s, fd, slices.Clone(replay)}) {
		s.turnAway(fd, c.loop.input)
	}
}

type handedSocket struct {
	server *Server
	fd     int
	replay []byte
}

type handedListener struct {
	addr    net.Addr
	waiting chan handedSocket

	mu     sync.Mutex
	closed bool
}

func newHandedListener(addr net.Addr) *handedListener {
	return &handedListener{addr: addr, waiting: make(chan handedSocket, handedBacklog)}
}

func (l *handedListener) offer(socket handedSocket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || len(l.waiting) == cap(l.waiting) {
		return false
	}
	socket.server.sockets.Add(1)
	l.waiting <- socket
	return true
}

func (l *handedListener) Accept() (net.Conn, error) {
	for socket := range l.waiting {
		file := os.NewFile(uintptr(socket.fd), "socket")
		conn, err := net.FileConn(file)
		_ = file.Close()
		if err == nil {
			return &HandedConn{TCPConn: conn.(*net.TCPConn), server: socket.server, replay: socket.replay}, nil
		}
		socket.server.sockets.Add(-1)
	}
	return nil, net.ErrClosed
}

func (l *handedListener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		close(l.waiting)
	}
	return nil
}

func (l *handedListener) Addr() net.Addr { return l.addr }

// HandedConn is a socket that has left its loop. It keeps TCPConn's ReadFrom, and so sendfile.
// One goroutine at a time may read from it.
type HandedConn struct {
	*net.TCPConn
	server *Server
	replay []byte
	closed sync.Once
}

// Read returns what the loop had read, and then what follows.
func (h *HandedConn) Read(p []byte) (int, error) {
	if len(h.replay) == 0 {
		return h.TCPConn.Read(p)
	}
	n := copy(p, h.replay)
	h.replay = h.replay[n:]
	return n, nil
}

// WriteTo hides TCPConn's, which would skip the replay.
func (h *HandedConn) WriteTo(w io.Writer) (int64, error) {
	return io.Copy(w, struct{ io.Reader }{h})
}

// Close frees the socket's place under MaxSockets.
func (h *HandedConn) Close() error {
	h.closed.Do(func() { h.server.sockets.Add(-1) })
	return h.TCPConn.Close()
}

// HandBack closes h and returns its socket to a loop, as a new one whose input begins with replay.
func (h *HandedConn) HandBack(replay []byte) error {
	defer h.Close()
	if h.server.closing.Load() {
		return errClosing
	}
	fd, err := duplicate(h.TCPConn)
	if err != nil {
		return err
	}
	peer, _ := h.RemoteAddr().(*net.TCPAddr)
	h.server.assign(fd, peer.AddrPort().Addr().Unmap(), slices.Concat(replay, h.replay), nil)
	return nil
}
