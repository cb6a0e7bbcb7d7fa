// Package local runs real Postgres, Redis and MinIO servers on loopback, for tests and benchmarks.
// The programs are found on PATH. A server never outlives the process that started it.
package local

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// ErrMissing reports a program that is not installed.
var ErrMissing = errors.New("program is not installed")

const (
	host     = "127.0.0.1"
	patience = 60 * time.Second
)

// Service is one server, or a group of them that acts as one. It is not safe for concurrent use,
// apart from NewDatabase and Do.
type Service struct {
	// Addr is host:port; for a group, a comma-separated list.
	Addr string
	// URL carries all that a client needs, passwords included.
	URL string
	// Pid is the running server's process, and changes with Start. It is 0 for a group.
	Pid int
	// Nodes are the members of a group. What is done to the group is done to each.
	Nodes []*Service
	// CertFile is the certificate that a client of a TLS server has to trust.
	CertFile string

	env      []string
	dir      string
	password string
	program  program
	exited   chan struct{} // nil before the first start
}

// program says how to run one kind of server.
type program struct {
	argv, env []string
	user      *syscall.Credential
	// stop ends the server in good order. orphaned ends it at once when its starter is gone.
	stop, orphaned syscall.Signal
	ready          func() error
}

// Env returns the relay's settings for this service, as NAME=value.
func (s *Service) Env() []string { return slices.Clone(s.env) }

// Start starts a stopped or killed service on its old port and data, and waits until it answers.
func (s *Service) Start() error {
	for _, server := range s.servers() {
		if err := server.launch(); err != nil {
			return err
		}
	}
	for _, server := range s.servers() {
		if err := server.await(server.program.ready); err != nil {
			return err
		}
	}
	return nil
}

// Stop shuts the service down in good order, and waits for that.
func (s *Service) Stop() error {
	err := s.Thaw()
	for _, server := range s.running() {
		err = errors.Join(err, server.end(server.program.stop))
	}
	return err
}

// Kill ends the service as a crash would.
func (s *Service) Kill() error {
	err := s.signalAll(syscall.SIGKILL)
	for _, server := range s.running() {
		<-server.exited
	}
	return err
}

// Freeze makes the service hang: its sockets stay open, and nothing answers.
func (s *Service) Freeze() error { return s.signalAll(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Service) Thaw() error { return s.signalAll(syscall.SIGCONT) }

// Close ends the service and deletes its data.
func (s *Service) Close() error {
	err := s.Thaw()
	for _, server := range s.running() {
		err = errors.Join(err, server.end(server.program.orphaned))
	}
	for _, server := range s.servers() {
		err = errors.Join(err, os.RemoveAll(server.dir))
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

// Pids lists all running processes of the service, such as Postgres's one for each connection.
func (s *Service) Pids() []int {
	var pids []int
	for _, server := range s.running() {
		pids = append(pids, server.Pid)
		children, _ := (&process.Process{Pid: int32(server.Pid)}).Children() // none, if it just ended
		for _, child := range children {
			pids = append(pids, int(child.Pid))
		}
	}
	return pids
}

func (s *Service) servers() []*Service {
	if s.Nodes != nil {
		return slices.Clone(s.Nodes)
	}
	return []*Service{s}
}

func (s *Service) running() []*Service {
	return slices.DeleteFunc(s.servers(), func(server *Service) bool { return !server.alive() })
}

func (s *Service) alive() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.exited != nil
	}
}

// end repeats a signal until the server exits: Redis declines to while it writes its first AOF.
func (s *Service) end(sig syscall.Signal) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if err := signal(s.Pid, sig); err != nil {
			return err
		}
		select {
		case <-s.exited:
			return nil
		case <-time.After(time.Second):
		}
	}
	return errors.Join(fmt.Errorf("%s did not stop, and was killed", s.program.argv[0]), s.Kill())
}

func (s *Service) signalAll(sig syscall.Signal) (err error) {
	for _, pid := range s.Pids() {
		err = errors.Join(err, signal(pid, sig))
	}
	return err
}

func signal(pid int, sig syscall.Signal) error {
	if err := syscall.Kill(pid, sig); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func (s *Service) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = s.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "LC_ALL=C"}, s.program.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.program.user}
	return cmd
}

func (s *Service) logPath() string { return filepath.Join(s.dir, "server.log") }

func (s *Service) launch() error {
	if s.alive() {
		return nil
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s.program.argv...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	dismiss, err := guard(cmd.Process.Pid, s.program.orphaned)
	if err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	exited := make(chan struct{})
	s.Pid, s.exited = cmd.Process.Pid, exited
	go func() {
		_ = cmd.Wait() // servers are killed on purpose
		dismiss()
		close(exited)
	}()
	return nil
}

// guard starts a shell that signals pid when its input closes, which is when this process dies.
func guard(pid int, sig syscall.Signal) (dismiss func(), err error) {
	shell := exec.Command("/bin/sh", "-c", fmt.Sprintf("read -r line; kill -%d %d; kill -CONT %[2]d", int(sig), pid))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	if _, err := shell.StdinPipe(); err != nil {
		return nil, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, shell.Start()
}

// await polls until ready succeeds, and explains a failure with the server's log.
func (s *Service) await(ready func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := ready()
		if err == nil {
			return nil
		}
		if !s.alive() || time.Now().After(deadline) {
			log, _ := os.ReadFile(s.logPath())
			return fmt.Errorf("%s is not ready: %w\n%s", s.program.argv[0], err, log)
		}
	}
}

// create makes a folder for a service and calls setUp. If that fails, nothing is left.
func create(setUp func(*Service) error) (*Service, error) {
	dir, err := os.MkdirTemp("", "wiltkey-service-")
	if err != nil {
		return nil, err
	}
	s := &Service{dir: dir}
	if err := setUp(s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// find looks for a program on PATH, and then in the folders that match the patterns.
func find(name string, patterns ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, pattern := range patterns {
		if paths, _ := filepath.Glob(filepath.Join(pattern, name)); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, ErrMissing)
}

// freePort picks a port below those of outgoing connections, so that it is still free at a restart.
func freePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(12000 + rand.IntN(20000))
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			return port, listener.Close()
		}
	}
	return "", err
}

// takePort gives the service an address, and returns its port.
func (s *Service) takePort() (string, error) {
	port, err := freePort()
	s.Addr = net.JoinHostPort(host, port)
	return port, err
}
