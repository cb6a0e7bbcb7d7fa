package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/googletest"
	"wiltkey-relay/internal/check"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/sidecar"
	"wiltkey-relay/proto"
	"wiltkey-relay/store/servicetest"
)

// judgeReport wants a check to pass or fail, and its report to match each pattern.
func judgeReport(t *testing.T, report string, err error, passes bool, patterns ...string) string {
	t.Helper()
	if (err == nil) != passes || strings.Contains(report, "FAIL") == passes {
		t.Fatalf("the check ended with %v:\n%s", err, report)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(report) {
			t.Fatalf("no %q in:\n%s", pattern, report)
		}
	}
	return report
}

func checkLive(t *testing.T, url string, opts check.Options, passes bool, patterns ...string) string {
	t.Helper()
	var report strings.Builder
	err := check.Live(t.Context(), &report, url, opts)
	return judgeReport(t, report.String(), err, passes, patterns...)
}

// runCheck runs the binary's check with the relay's settings, and a home of its own.
func (s *server) runCheck(args []string, passes bool, patterns ...string) string {
	s.t.Helper()
	cmd := s.command(append([]string{"check"}, args...)...)
	cmd.Env = append(cmd.Env, "HOME="+s.dir)
	report, err := cmd.Output()
	return judgeReport(s.t, string(report), err, passes, patterns...)
}

func TestCheckOfANewRelayMakesNothing(t *testing.T) {
	s := prepare(t, "WK_ENROLLMENT=closed")
	s.runCheck(nil, true, `warn .*WK_ENROLLMENT.* WK_ENROLMENT`, `data will be made|less than 10%`)
	if entries, _ := os.ReadDir(s.dir); len(entries) > 0 {
		t.Fatalf("the check made %v", entries)
	}
}

func TestCheckNamesWhatIsWrongWithASetup(t *testing.T) {
	nobody := "127.0.0.1:" + freePort()
	for _, c := range []struct{ settings, want string }{
		{"PORT=0 WK_PLUS=some", `FAIL .*PORT.*\nFAIL .*WK_PLUS`},
		{"WK_ADMIN_ADDR=192.0.2.1:8091", `FAIL +admin port .*\n.*Fix: set WK_ADMIN_ADDR`},
		{"WK_DATA_DIR=plain", `FAIL +data folder .* not a folder\n.*Fix: set WK_DATA_DIR`},
		{"WK_LOCAL_STORAGE_DIR=plain/below", `FAIL +file folder.*\n.*Fix: set WK_LOCAL_STORAGE_DIR`},
		{"FCM_CREDENTIALS_FILE=plain", `FAIL +Google.*\n.*Fix: set FCM_CREDENTIALS_FILE`},
		{"REDIS_ADDR=redis://:hunter2@" + nobody, `FAIL +Redis .*refused\n.*Fix: .*REDIS_ADDR`},
		{"POSTGRES_URL=postgres://me:hunter2@" + nobody + "/db", `FAIL +Postgres .*refused\n.*Fix: .*POSTGRES_URL`},
		{"BUCKET_ACCESS_KEY=me BUCKET_SECRET_KEY=hunter2 BUCKET_ENDPOINT=" + nobody, `FAIL +S3 .*refused\n.*Fix: .*BUCKET_ENDPOINT`},
	} {
		s := prepare(t, strings.Fields(c.settings)...)
		must(t, os.WriteFile(filepath.Join(s.dir, "plain"), nil, 0o600))
		if report := s.runCheck(nil, false, c.want); strings.Contains(report, "hunter2") {
			t.Errorf("the password is in:\n%s", report)
		}
	}
}

func TestCheckRefusesTheGoogleSettingsThatStopAStart(t *testing.T) {
	google, err := googletest.Start(googletest.Options{})
	must(t, err)
	defer google.Close()
	key := google.Credentials()
	delete(key, "project_id")
	path, err := key.Write(t.TempDir())
	must(t, err)
	prepare(t, "PLAY_CREDENTIALS_FILE="+path).runCheck(nil, true, `ok +Google`)
	prepare(t, "PLAY_CREDENTIALS_FILE="+path, "PLAY_PACKAGE_NAME=wiltkey").runCheck(nil, false, `Fix: set PLAY_PACKAGE_NAME`)
	prepare(t, "FCM_CREDENTIALS_FILE="+path).runCheck(nil, false, `FAIL +Google.*project_id.*\n.*Fix: set FCM_CREDENTIALS_FILE`)
}

func TestCheckWarnsOfALowDescriptorLimit(t *testing.T) {
	for setting, want := range map[string]string{"": `warn +descriptors.*\n.*LimitNOFILE`, "WK_MAX_SOCKETS=100": `ok +descriptors`} {
		s := prepare(t, setting)
		var report strings.Builder
		err := check.Setup(t.Context(), &report, s.env, filepath.Join(s.dir, ".env"), machine.Limits{Cores: 2, Descriptors: 1024})
		judgeReport(t, report.String(), err, true, want)
	}
}

func TestCheckTriesServicesWithoutChangingThem(t *testing.T) {
	postgres, redis, s3 := servicetest.Postgres(t), servicetest.Redis(t, "appendfsync everysec"), servicetest.S3(t)
	s := prepare(t, slices.Concat(postgres.Env(), redis.Env(), s3.Env())...)
	for range 2 {
		s.runCheck(nil, true, `ok +Postgres`, `warn +Redis .*appendfsync`, `ok +S3 .*will create the bucket`)
	}
	conn, err := pgx.Connect(t.Context(), postgres.URL)
	must(t, err)
	defer conn.Close(t.Context())
	var untouched bool
	must(t, conn.QueryRow(t.Context(), `SELECT to_regnamespace('wiltkey') IS NULL`).Scan(&untouched))
	if keys := redis.Do("DBSIZE"); !untouched || keys != "0" {
		t.Fatalf("Postgres untouched: %t; keys in Redis: %s", untouched, keys)
	}
	s.env = append(s.env, "BUCKET_SECRET_KEY=not-the-secret")
	s.runCheck(nil, false, `FAIL +S3`)

	// A lone relay holds Postgres, and its folder, for itself.
	lone := start(t, slices.Concat(postgres.Env(), s3.Env())...)
	lone.runCheck(nil, true, `ok +Postgres`, `has the bucket`)
	lone.newcomer().quiet()
}

func TestCheckBesideARunningRelaySeesThatItsDataMustMove(t *testing.T) {
	s := start(t)
	p := s.newcomer()
	s.env = append(s.env, "POSTGRES_URL=host="+t.TempDir())
	s.runCheck(nil, false, `FAIL +data folder .*import --from-data-dir`)
	p.quiet()
}

func TestCheckURLTakesOneTokenAndLeavesNoMail(t *testing.T) {
	s := start(t, "WK_ISSUANCE_DAILY_IP=1", "WK_CHALLENGE_MODE=always")
	for _, url := range []string{s.url, s.url + "/", " WS://" + s.addr + "/ws", s.url} {
		s.runCheck([]string{url}, true, `ok +login`, `ok +message`, `ok +file`, `no mail is left`, `ok +large post`)
	}
	s.awaitEntries("files", 0)
	s.awaitEntries("spool", 0)
	checkLive(t, s.url, check.Options{}, false, `FAIL +login .*today\n.*WK_ISSUANCE_DAILY_IP`)
}

func TestCheckURLCollectsLeftoversAndEnrolsAgainAtAWipedRelay(t *testing.T) {
	s, opts := start(t), check.Options{IdentityDir: t.TempDir()}
	report := checkLive(t, s.url, opts, true)
	id, _ := proto.ParseID([]byte(regexp.MustCompile(`[0-9a-f]{64}`).FindString(report)))
	s.newcomer().tell(id, "left over", filestest.Envelope(1<<20))
	checkLive(t, s.url, opts, true, `no mail is left`)
	s.awaitEntries("files", 0)

	s.env = append(s.env, "WK_DATA_DIR="+t.TempDir())
	s.crash()
	checkLive(t, s.url, opts, true, `ok +login +as `+id.String())
}

func TestCheckURLNamesTheFixAtTheRelay(t *testing.T) {
	opts := check.Options{IdentityDir: t.TempDir()}
	closed := start(t, "WK_ENROLMENT=closed")
	first := checkLive(t, closed.url, opts, false, `FAIL +login +enrolment is closed.*\n.*wiltkey-relay allow [0-9a-f]{64}`)
	must(t, closed.command(strings.Fields(regexp.MustCompile(`allow [0-9a-f]{64}`).FindString(first))...).Run())
	checkLive(t, closed.url, opts, true, `ok +login`)
	checkLive(t, closed.url+"/elsewhere", opts, false, `FAIL +ping.*\n.*sub-path`)
	checkLive(t, "http://127.0.0.1:"+freePort(), opts, false, `FAIL +ping.*\n.*firewall`)

	for range 3 {
		closed.fetch(400, "/api/v1/queue/status")
	}
	checkLive(t, closed.url, check.Options{}, false, `FAIL +address .*banned`, `FAIL +login .*banned`)

	full := start(t, "WK_MAX_STORAGE=1MB")
	full.newcomer().tell(proto.ID{1}, numbered(3, 300<<10)...)
	checkLive(t, full.url, opts, false, `FAIL +file.*\n.*WK_MAX_STORAGE`)

	late := prepare(t)
	late.runInside(shiftedClock{clockwork.NewRealClock()})
	checkLive(t, late.url, opts, false, `FAIL +signed poll.*\n.*NTP`)
}

// shiftedClock runs, five minutes late.
type shiftedClock struct{ clockwork.Clock }

func (c shiftedClock) Now() time.Time                  { return c.Clock.Now().Add(-5 * time.Minute) }
func (c shiftedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c shiftedClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

func TestCheckURLNamesTheFixAtTheProxy(t *testing.T) {
	const forwardedFor, realIP = "proxy_set_header X-Forwarded-For $remote_addr;", "proxy_set_header X-Real-IP $remote_addr;"
	s := start(t, trustOnlyProxy, "WK_ISSUANCE_DAILY_IP=100", "WK_HTTP_RATE_PER_MIN=1000")
	for name, c := range map[string]struct {
		edits []string
		want  string
	}{
		"no upgrade":     {[]string{"proxy_set_header Upgrade $http_upgrade;", ""}, `FAIL +socket.*\n.*Upgrade and Connection`},
		"body limit":     {[]string{"client_max_body_size 128m;", ""}, `FAIL +large post.*\n.*client_max_body_size`},
		"no address":     {[]string{forwardedFor, "", realIP, ""}, `FAIL +address .*does not forward.*\n.*X-Real-IP`},
		"one header":     {[]string{realIP, ""}, `FAIL +address .*client's own`},
		"two addresses":  {[]string{"X-Real-IP $remote_addr", "X-Real-IP 192.0.2.5"}, `FAIL +address .*disagree`},
		"untrusted":      {[]string{forwardedFor, forwardedFor + "proxy_bind 127.0.0.78;"}, `FAIL +address.*\n.*WK_TRUSTED_PROXIES`},
		"header dropped": {[]string{realIP, realIP + `proxy_set_header X-Device-Token "";`}, `FAIL +signed poll.*\n.*X-Device-Token`},
		"wrong prefix":   {[]string{":8090/;", ":8090/relay/;"}, `FAIL +ping.*\n.*must strip`},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := startProxy(t, "nginx", s.addr, c.edits...)
			if report := checkLive(t, proxy.url, proxy.reach, false, c.want); strings.Count(report, "FAIL") > 1 {
				t.Errorf("one fault made several failures:\n%s", report)
			}
		})
	}

	proxy := startProxy(t, "nginx", s.addr)
	checkLive(t, proxy.url, check.Options{}, false, `FAIL +ping.*\n.*certificate for this name`)
	checkLive(t, "http://"+proxy.addr, proxy.reach, false, `FAIL +ping.*\n.*write https://`)
	checkLive(t, proxy.url, check.Options{TLS: proxy.reach.TLS}, true, `warn +address.*\n.*another machine`, `warn +login .*daily tokens`)
	proxy = startProxy(t, "nginx", "127.0.0.1:"+freePort())
	checkLive(t, proxy.url, proxy.reach, false, `FAIL +ping .*502.*\n.*cannot reach the relay`)
}

func TestAddressReportNeverNamesThePeer(t *testing.T) {
	s := start(t)
	for want, headers := range map[sidecar.AddressSource][]string{
		sidecar.FromPeer:     nil,
		sidecar.FromNoClient: {"X-Real-IP", "127.0.0.5"},
		sidecar.FromConflict: {"X-Real-IP", "192.0.2.1", "X-Forwarded-For", "192.0.2.2"},
	} {
		if got := s.fetch(200, sidecar.AddressPath, headers...); got != `{"source":"`+string(want)+`"}` {
			t.Errorf("with %q: %s", headers, got)
		}
	}
}
