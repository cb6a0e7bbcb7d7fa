// Package e2e tests whole relays through their ports: the built binary where the process matters,
// and a relay inside the test, under the race detector and a fake clock, where time does.
package e2e

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/relay"
	"wiltkey-relay/store/servicetest"
)

// patience bounds every wait for something that should happen.
const patience = 30 * time.Second

var binaryDir string

func TestMain(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "wiltkey-e2e"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaryDir)
	m.Run()
}

var buildOnce = sync.OnceValue(func() error {
	if out, err := exec.Command("go", "build", "-o", filepath.Join(binaryDir, "wiltkey-relay"), "..").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
})

func binary(t *testing.T) string {
	t.Helper()
	must(t, buildOnce())
	return filepath.Join(binaryDir, "wiltkey-relay")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reservations are the listeners that stand for the latest ports handed out.
var reservations = make(chan net.Listener, 512)

// freePort returns a loopback port that is free, below those of servicetest and of outgoing
// connections. Since it may stay free for long, the port above it is held in its place, which keeps
// this process and any other run of these tests from picking it again.
func freePort() string {
	for {
		port := 10_000 + 2*rand.IntN(1000)
		reservation, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+1))
		if err != nil {
			continue
		}
		if len(reservations) > cap(reservations)/2 {
			(<-reservations).Close()
		}
		reservations <- reservation
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			l.Close()
			return strconv.Itoa(port)
		}
	}
}

// syncBuffer is a log that is read while it is written.
type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// server is a relay under test.
type server struct {
	t                   *testing.T
	addr, url, adminURL string
	dir, dataDir        string
	env                 []string
	log                 syncBuffer
	// process is set for the binary, and clock for a relay inside the test.
	process *exec.Cmd
	clock   *clockwork.FakeClock
}

// prepare gives a relay its ports and folder. Later settings override earlier ones.
func prepare(t *testing.T, settings ...string) *server {
	port, admin, dir := freePort(), "127.0.0.1:"+freePort(), t.TempDir()
	s := &server{t: t, addr: "127.0.0.1:" + port, adminURL: "http://" + admin, dir: dir, dataDir: filepath.Join(dir, "data")}
	s.url = "http://" + s.addr
	s.env = append([]string{
		"WK_BIND=127.0.0.1", "PORT=" + port, "WK_ADMIN_ADDR=" + admin, "WK_DATA_DIR=" + s.dataDir,
		"WK_ISSUANCE_DIFFICULTY=1", "WK_MAX_STORAGE=10GB",
	}, settings...)
	t.Cleanup(func() {
		if s.process != nil && s.process.ProcessState == nil {
			_ = s.signal(syscall.SIGKILL)
		}
		if t.Failed() {
			t.Logf("the log of the relay on %s:\n%s", s.addr, s.log.String())
		}
	})
	return s
}

// start runs the built binary until the test ends.
func start(t *testing.T, settings ...string) *server {
	t.Helper()
	s := prepare(t, settings...)
	s.run()
	return s
}

// command is the binary with the relay's settings and folder.
func (s *server) command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary(s.t), args...)
	cmd.Dir, cmd.Env = s.dir, slices.Clone(s.env)
	return cmd
}

// run starts the binary, again if it has ended, and waits until it answers.
func (s *server) run() {
	s.t.Helper()
	s.launch(s.command())
}

func (s *server) launch(cmd *exec.Cmd) {
	s.t.Helper()
	s.process = cmd
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	earlier := len(s.log.String())
	must(s.t, cmd.Start())
	// The public port opens before the admin port does.
	servicetest.Eventually(s.t, "the relay is ready", func() bool { return strings.Contains(s.log.String()[earlier:], "msg=ready") })
	servicetest.Eventually(s.t, "the relay answers", func() bool {
		request, _ := http.NewRequest(http.MethodGet, s.url+"/ping", nil)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// signal sends a signal to the binary, and returns how it ended.
func (s *server) signal(signal syscall.Signal) error {
	_ = s.process.Process.Signal(signal)
	return s.process.Wait()
}

// crash kills the binary and starts it again.
func (s *server) crash() {
	s.t.Helper()
	_ = s.signal(syscall.SIGKILL)
	s.run()
}

// memory reads a field of the binary's status, such as RssAnon or VmHWM, in bytes.
func (s *server) memory(field string) int64 {
	s.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	if err != nil {
		s.t.Skip("reading a process's memory needs Linux")
	}
	kilobytes, err := strconv.ParseInt(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	must(s.t, err)
	return kilobytes << 10
}

// startInside runs a relay with two loops inside the test. Its time stands still unless s.clock is
// advanced.
func startInside(t *testing.T, settings ...string) *server {
	t.Helper()
	s := prepare(t, settings...)
	s.clock = clockwork.NewFakeClockAt(time.Now())
	s.runInside(s.clock)
	return s
}

func (s *server) runInside(clock clockwork.Clock) {
	s.t.Helper()
	settings, err := config.Load(s.env, filepath.Join(s.dir, ".env"))
	must(s.t, err)
	r, err := relay.Start(relay.Options{
		Config: settings, Limits: machine.Limits{Cores: 2, Memory: 256 << 20, Descriptors: 4096},
		Clock: clock, Log: slog.New(slog.NewTextHandler(&s.log, nil)),
	})
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, r.Stop()) })
}
