package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"wiltkey-relay/googletest"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// askAdmin returns the status and body of an answer on the admin port, or the error.
func (s *server) askAdmin(path string) string {
	response, err := http.Get(s.adminURL + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (s *server) awaitAdmin(path string, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		servicetest.Eventually(s.t, path+" says "+text, func() bool { return strings.Contains(s.askAdmin(path), text) })
	}
}

func (s *server) awaitMetrics(samples ...string) {
	s.t.Helper()
	for _, sample := range samples {
		s.awaitAdmin("/metrics", "\n"+sample+"\n")
	}
}

func TestMetricsCountWhatHappenedAndNameNobody(t *testing.T) {
	s := start(t)
	a, b, absent, forger := s.newcomer(), s.newcomer(), client.NewIdentity(), client.NewIdentity()
	a.tell(b.ID, "one", "two")
	b.hear(a.ID, "one", "two")
	b.leave()
	a.tell(absent.ID, numbered(5, 10)...)
	forger.Token = strings.Repeat("0", 64)
	if s.dial(forger).Login(forger) == nil {
		t.Fatal("a made-up token was accepted")
	}
	s.awaitMetrics(`wiltkey_users 1`, `wiltkey_logins_total 2`,
		`wiltkey_login_refusals_total{reason="token_invalid"} 1`, `wiltkey_login_refusals_total{reason="barred"} 0`,
		`wiltkey_messages_total{path="live"} 2`, `wiltkey_delivery_seconds_bucket{le="+Inf"} 2`,
		`wiltkey_queued_messages{tier="sql"} 5`, `wiltkey_storage_limit_bytes 10737418240`, `wiltkey_ready 1`)
	if leak := regexp.MustCompile(`[0-9a-f]{24}|2001:db8`).FindString(s.askAdmin("/metrics")); leak != "" {
		t.Fatalf("the metrics hold %s", leak)
	}
	s.join(absent).hear(a.ID, numbered(5, 10)...)
	s.awaitMetrics(`wiltkey_messages_total{path="queued"} 5`)

	s.awaitAdmin("/healthz", "200 ok")
	s.awaitAdmin("/debug/pprof/goroutine?debug=1", "200 goroutine profile")
	for _, path := range []string{"/metrics", "/healthz", "/readyz", "/debug/pprof/"} {
		s.fetch(404, path)
	}
}

func TestReadinessFollowsTheServicesAndTheStop(t *testing.T) {
	postgres, redis := servicetest.Postgres(t), servicetest.Redis(t)
	s := start(t, slices.Concat(postgres.Env(), redis.Env())...)
	s.awaitAdmin("/readyz", "200 ready\n")
	a, b := s.newcomer(), s.newcomer()

	redis.Kill()
	s.awaitAdmin("/readyz", "200 degraded\nRedis is down")
	s.newcomer().quiet()

	a.tell(b.ID, "unconfirmed, so that the stop has to wait for a store")
	postgres.Stop()
	s.awaitAdmin("/readyz", "503 not ready\nPostgres is down")
	s.awaitMetrics(`wiltkey_healthy{check="postgres"} 0`, `wiltkey_healthy{check="redis"} 0`, `wiltkey_ready 0`)

	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.awaitAdmin("/readyz", "503 not ready\nthe relay is stopping", "waits in memory")
	s.awaitAdmin("/healthz", "200 ok")
	postgres.Start()
	must(t, s.process.Wait())
}

func TestTakenAdminPortStopsOnlyARelayThatAskedForIt(t *testing.T) {
	first := start(t)
	first.awaitAdmin("/healthz", "200 ok")
	prepare(t, "WK_ADMIN_ADDR="+strings.TrimPrefix(first.adminURL, "http://")).refuses("WK_ADMIN_ADDR")

	off := start(t, "WK_ADMIN_ADDR=off")
	off.operate("top")
	off.awaitAdmin("/healthz", "connection refused")

	taken, err := net.Listen("tcp", "127.0.0.1:8091")
	if err != nil {
		t.Skip("the default admin port is not the test's to take")
	}
	defer taken.Close()
	second := start(t, "WK_ADMIN_ADDR=")
	servicetest.Eventually(t, "the log warns", func() bool { return strings.Contains(second.log.String(), "set WK_ADMIN_ADDR") })
	second.newcomer().quiet()
}

func TestHelpListsEverySetting(t *testing.T) {
	s := prepare(t, "PORT=unusable")
	help := s.operate("--help")
	for _, setting := range config.Settings() {
		if !strings.Contains(help, setting.Name+" (default: "+setting.Default+")") {
			t.Errorf("the help lacks %s", setting.Name)
		}
	}
	if version := s.operate("--version"); !regexp.MustCompile(`^wiltkey-relay version \S+\n$`).MatchString(version) {
		t.Errorf("the version is %q", version)
	}
	s.refuses("Did you mean this?", "blok")
}

func TestDashboardAlertsPageAndManualUseMetricsThatExist(t *testing.T) {
	google, err := googletest.Start(googletest.Options{})
	must(t, err)
	defer google.Close()
	credentials, err := google.Credentials().Write(t.TempDir())
	must(t, err)
	s := start(t, slices.Concat(servicetest.Postgres(t).Env(), servicetest.Redis(t).Env(), servicetest.S3(t).Env(), []string{
		"FCM_CREDENTIALS_FILE=" + credentials, "WK_BRIDGE_PEERS=" + client.NewIdentity().Pubkey(),
	})...)
	s.awaitAdmin("/readyz", "200 ready\n")
	scrape := strings.TrimPrefix(s.askAdmin("/metrics"), "200 ")
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join("..", path))
		must(t, err)
		return string(text)
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(read("deploy/grafana-dashboard.json")), &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += fmt.Sprintf("  - record: panel%d\n    expr: '%s'\n", i, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}

	use, match := regexp.MustCompile(`\b((?:wiltkey|process)_\w+)(\{[^}]*\})?`), regexp.MustCompile(`(\w+)=~?"([^"]*)"`)
	manual := read("docs/operating.md")
	for _, used := range use.FindAllStringSubmatch(rules+read("deploy/alerts.yml")+read("internal/admin/status.html")+manual, -1) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + used[1] + `\b`).MatchString(scrape) {
			t.Errorf("there is no metric %s", used[1])
		}
		for _, label := range match.FindAllStringSubmatch(used[2], -1) {
			for value := range strings.SplitSeq(label[2], "|") {
				series := fmt.Sprintf("%s{%s=%q}", used[1], label[1], value)
				if label[1] != "job" && label[1] != "instance" && !strings.Contains(scrape, series) {
					t.Errorf("there is no series %s", series)
				}
			}
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (wiltkey_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(manual, "`"+family[1]+"`") {
			t.Errorf("the manual lacks %s", family[1])
		}
	}

	t.Run("promtool", func(t *testing.T) {
		_, err := exec.LookPath("promtool")
		need(t, err)
		queries := filepath.Join(t.TempDir(), "dashboard.yml")
		must(t, os.WriteFile(queries, []byte(rules), 0o600))
		for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", "--lint=none", "../deploy/alerts.yml", queries}} {
			cmd := exec.Command("promtool", args...)
			cmd.Stdin = strings.NewReader(scrape)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("promtool %s: %v\n%s", args, err, out)
			}
		}
	})
}

// Ctrl-C on `wiltkey-relay 2>&1 | tee` ends the log's reader first, and a terminal that closes hangs up.
func TestStopStoresMailWithoutATerminalOrALog(t *testing.T) {
	for _, stop := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP} {
		t.Run(stop.String(), func(t *testing.T) {
			if signal.Ignored(stop) {
				t.Skip("the relay would inherit that the signal is ignored")
			}
			s := prepare(t)
			s.process = s.command()
			log, err := s.process.StderrPipe()
			must(t, err)
			must(t, s.process.Start())
			s.awaitAdmin("/readyz", "200 ready\n")
			a, b := s.newcomer(), s.newcomer()
			b.Mute.Store(true)
			a.tell(b.ID, "unconfirmed")
			must(t, log.Close())
			must(t, s.signal(stop))
			s.run()
			s.join(b.Identity).hear(a.ID, "unconfirmed")
		})
	}
}
