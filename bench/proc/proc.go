//go:build linux

// Package proc starts programs on chosen cores, measures them and stops them.
package proc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	startLimit = 30 * time.Second
	stopLimit  = 30 * time.Second
	logTail    = 2000
)

// Spec describes a program to start.
type Spec struct {
	Path  string
	Args  []string
	Env   []string // all that it gets: settings in the caller's environment do not leak in
	Dir   string   // its working folder, which takes its log
	Cores []int
}

// Process is a running or ended program. One goroutine uses it.
type Process struct {
	pid    int
	cmd    *exec.Cmd // nil if it was attached
	log    string
	exited chan struct{}
}

// Attach measures a process that somebody else started. It is never signalled.
func Attach(pid int) *Process { return &Process{pid: pid} }

// Start runs a program that sees only its cores from its first instruction, and that dies with the
// caller.
func Start(spec Spec) (*Process, error) {
	log, err := os.CreateTemp(spec.Dir, filepath.Base(spec.Path)+"-*.log") // two relays may share a folder
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = spec.Dir, append([]string{}, spec.Env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := OnCores(spec.Cores, cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{pid: cmd.Process.Pid, cmd: cmd, log: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Stop reads the outcome from cmd.ProcessState
		close(p.exited)
	}()
	return p, nil
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.pid }

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr() (netip.AddrPort, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer listener.Close()
	return netip.ParseAddrPort(listener.Addr().String())
}

// AwaitPort returns once addr accepts connections.
func (p *Process) AwaitPort(ctx context.Context, addr netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		if conn, err := net.DialTimeout("tcp", addr.String(), time.Second); err == nil {
			return conn.Close()
		}
		select {
		case <-p.exited:
			return fmt.Errorf("the server ended at its start: %s", p.cmd.ProcessState)
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", addr, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Stop asks a started program to shut down, and fails unless it does so cleanly.
func (p *Process) Stop(ctx context.Context) error {
	if p.cmd == nil {
		return nil
	}
	defer p.Kill()
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	select {
	case <-p.exited:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(stopLimit):
		return errors.New("the server ignored SIGTERM")
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("the server shut down with %s", p.cmd.ProcessState)
	}
	return nil
}

// Kill ends a started program at once, and waits until it is gone.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have ended already
		<-p.exited
	}
}

// Log returns the end of what a started program has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log) // no log is an empty one
	return string(text[max(0, len(text)-logTail):])
}
