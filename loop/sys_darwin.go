package loop

import (
	"errors"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

func read(fd int, p []byte) (int, error) { return unix.Read(fd, p) }

func write(fd int, p []byte) (int, error) { return unix.Write(fd, p) }

func nap(d time.Duration) { time.Sleep(d) }

func accept(listener int) (int, unix.Sockaddr, error) {
	fd, peer, err := unix.Accept(listener)
	if err != nil {
		return 0, nil, err
	}
	if err := prepare(fd); err != nil {
		return 0, nil, errors.Join(err, unix.Close(fd))
	}
	return fd, peer, nil
}

func prepare(fd int) error {
	unix.CloseOnExec(fd)
	return unix.SetNonblock(fd, true)
}

func isHangUp(event netpoll.IOEvent, flags netpoll.IOFlags) bool {
	return netpoll.IsErrorEvent(event, flags)
}

func unacknowledged(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}

// bell is a pipe.
type bell struct{ fd, rope int }

func newBell() (bell, error) {
	var ends [2]int
	if err := unix.Pipe(ends[:]); err != nil {
		return bell{}, err
	}
	b := bell{ends[0], ends[1]}
	if err := errors.Join(prepare(b.fd), prepare(b.rope)); err != nil {
		b.close()
		return bell{}, err
	}
	return b, nil
}

func (b bell) ring() { _, _ = unix.Write(b.rope, []byte{0}) }

func (b bell) drain() {
	var rings [16]byte
	_, _ = unix.Read(b.fd, rings[:])
}

func (b bell) close() {
	_ = unix.Close(b.fd)
	_ = unix.Close(b.rope)
}
