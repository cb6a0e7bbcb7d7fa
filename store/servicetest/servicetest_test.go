package servicetest_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"wiltkey-relay/store/servicetest"
)

func listens(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestServicesComeBackOnTheirPort(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *servicetest.Service{
		"postgres": servicetest.Postgres, "s3": servicetest.S3,
		"cluster": servicetest.RedisCluster, "sentinel": servicetest.RedisSentinel,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service := start(t)
			addr, _, _ := strings.Cut(service.Addr, ",")
			for _, end := range []func(){service.Kill, service.Stop} {
				if !listens(addr) {
					t.Fatal("not listening after a start")
				}
				if end(); listens(addr) {
					t.Fatal("listening after its end")
				}
				service.Start()
			}
		})
	}
}

func TestRedisKeepsItsData(t *testing.T) {
	redis := servicetest.Redis(t)
	redis.Do("SET", "key", "value")
	redis.Kill()
	redis.Start()
	if got := redis.Do("GET", "key"); got != "value" {
		t.Fatalf("got %q", got)
	}
}

func TestFreezeReachesOpenPostgresConnections(t *testing.T) {
	postgres := servicetest.Postgres(t)
	conn, err := pgconn.Connect(t.Context(), postgres.NewDatabase())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	postgres.Freeze()
	defer postgres.Thaw()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if conn.Ping(ctx) == nil {
		t.Fatal("a frozen server answered")
	}
}

func TestServerDiesWithItsTest(t *testing.T) {
	const victim = "SERVICETEST_VICTIM"
	redis := servicetest.Redis(t)
	if os.Getenv(victim) != "" {
		fmt.Println(redis.Addr)
		time.Sleep(time.Minute)
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), victim+"=1", "TMPDIR="+t.TempDir())
	output, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	addr := strings.TrimSpace(line)
	started := listens(addr)
	_ = child.Process.Kill()
	_ = child.Wait()
	if !started {
		t.Fatalf("the child started no server: %q", line)
	}
	servicetest.Eventually(t, "the server is gone", func() bool { return !listens(addr) })
}
