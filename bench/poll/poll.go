//go:build linux

// Package poll is epoll and socket I/O by raw system calls, which bypass Go's scheduler. The floor
// and the load are each one goroutine that owns a core, so there is nothing to yield to.
package poll

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Poller is an epoll set. One goroutine uses it.
type Poller struct {
	fd     int
	events []unix.EpollEvent
}

// New returns a set whose Wait reports at most batch sockets.
func New(batch int) (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	growTable(fd)
	return &Poller{fd, make([]unix.EpollEvent, batch)}, nil
}

// growTable makes the kernel enlarge the table of descriptors now. Left to itself it does so at each
// power of two, and stalls the thread for tens of milliseconds in the middle of a run.
func growTable(fd int) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return
	}
	if high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, int(min(limit.Cur, 1<<20))-1); err == nil {
		_ = unix.Close(high)
	}
}

// Add watches a socket until it is closed.
func (p *Poller) Add(fd int, events uint32) error { return p.control(unix.EPOLL_CTL_ADD, fd, events) }

// Change replaces the events that a socket is watched for.
func (p *Poller) Change(fd int, events uint32) error {
	return p.control(unix.EPOLL_CTL_MOD, fd, events)
}

func (p *Poller) control(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

// Wait returns the ready sockets, or none after the timeout or a signal. The result lasts until
// the next call.
func (p *Poller) Wait(timeout time.Duration) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd),
		uintptr(unsafe.Pointer(&p.events[0])), uintptr(len(p.events)), uintptr(timeout.Milliseconds()), 0, 0)
	if errno != 0 {
		return nil
	}
	return p.events[:n]
}

// Close releases the set.
func (p *Poller) Close() { _ = unix.Close(p.fd) }

// Read reads from a non-blocking socket. It returns 0 and no error if nothing is there, and
// ECONNRESET once the other side has closed.
func Read(fd int, into []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	if n == 0 {
		errno = unix.ECONNRESET
	}
	return result(n, errno)
}

// Write writes as much as a non-blocking socket takes, which may be nothing.
func Write(fd int, data []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)))
	return result(n, errno)
}

func result(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	}
	return 0, errno
}

// Sleep pauses the thread for d, or until a signal.
func Sleep(d time.Duration) {
	pause := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
}

// Socket returns a non-blocking IPv4 TCP socket that sends without delay.
func Socket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	return fd, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
}
