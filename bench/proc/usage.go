//go:build linux

package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc/PID/stat, fixed by the kernel's ABI.
const tick = 10 * time.Millisecond

// Usage is what processes have used, over all their threads.
type Usage struct {
	CPU          time.Duration // exact
	Services     time.Duration // the part of CPU that the caller puts down to services
	User, System time.Duration // sampled by the kernel, so good only for their proportion
	Written      int64         // bytes sent to storage
	RSS, PeakRSS int64         // bytes; 0 after the end
}

// Since returns the use after an earlier reading. Memory is a level, and stays as it is.
func (u Usage) Since(earlier Usage) Usage {
	u.CPU -= earlier.CPU
	u.Services -= earlier.Services
	u.User -= earlier.User
	u.System -= earlier.System
	u.Written -= earlier.Written
	return u
}

// Plus returns the use of both.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.CPU + v.CPU, u.Services + v.Services, u.User + v.User, u.System + v.System, u.Written + v.Written, u.RSS + v.RSS, u.PeakRSS + v.PeakRSS}
}

// Total adds up the use of processes so far, which for one that has ended includes its shutdown.
func Total(processes ...*Process) (Usage, error) {
	var sum Usage
	for _, p := range processes {
		u, err := p.usage()
		if err != nil {
			return Usage{}, fmt.Errorf("measure process %d: %w", p.pid, err)
		}
		sum = sum.Plus(u)
	}
	return sum, nil
}

func (p *Process) usage() (Usage, error) {
	select {
	case <-p.exited:
		state := p.cmd.ProcessState
		user, system := state.UserTime(), state.SystemTime()
		// Oublock is /proc/PID/io's write_bytes in blocks of 512.
		written := int64(state.SysUsage().(*syscall.Rusage).Oublock) //nolint:unconvert // 32 bits on some systems
		return Usage{CPU: user + system, User: user, System: system, Written: written * 512}, nil
	default:
	}
	// This is the clock that clock_getcpuclockid(3) names.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^p.pid<<3|2), &cpu); err != nil {
		return Usage{}, err
	}
	var files [3][]byte
	for i, name := range []string{"stat", "status", "io"} {
		var err error
		if files[i], err = os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.pid, name)); err != nil {
			return Usage{}, err
		}
	}
	u, err := parseUsage(files[0], files[1], files[2])
	u.CPU = time.Duration(cpu.Nano())
	return u, err
}

func parseUsage(stat, status, io []byte) (Usage, error) {
	var failure error
	number := func(text []byte, field int) int64 {
		fields := bytes.Fields(text)
		if field >= len(fields) {
			failure = errors.New("a field is missing in /proc")
			return 0
		}
		n, err := strconv.ParseInt(string(fields[field]), 10, 64)
		failure = errors.Join(failure, err)
		return n
	}
	labelled := func(text []byte, label string) int64 {
		_, after, _ := bytes.Cut(text, []byte("\n"+label+":"))
		return number(after, 0)
	}
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	u := Usage{
		User:    time.Duration(number(afterName, 11)) * tick,
		System:  time.Duration(number(afterName, 12)) * tick,
		Written: labelled(io, "write_bytes"),
		RSS:     labelled(status, "VmRSS") << 10,
		PeakRSS: labelled(status, "VmHWM") << 10,
	}
	return u, failure
}
