package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/internal/check"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/sidecar"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// Clients come from an address of their own, and only the proxy's is trusted.
const (
	clientHost     = "127.0.0.77"
	trustOnlyProxy = "WK_TRUSTED_PROXIES=127.0.0.1"
)

// frontProxy is a real Caddy or nginx with TLS, run from the file in deploy/.
type frontProxy struct {
	t              *testing.T
	dir, addr, url string
	// reach is how a client gets to the proxy.
	reach check.Options
}

// proxyKinds has, for each program, its file and the edit that the file gives for a sub-path.
var proxyKinds = map[string]struct {
	file    string
	subPath []string
}{
	"caddy": {"Caddyfile", []string{"handle_path /* {", "handle_path /relay/* {"}},
	"nginx": {"nginx.conf", []string{"location / {", "location /relay/ {"}},
}

// need skips a test for something that this machine lacks, except in CI, where that is a failure.
func need(t *testing.T, lacking error) {
	t.Helper()
	if lacking != nil && os.Getenv("CI") != "true" {
		t.Skipf("skipped: %v", lacking)
	}
	must(t, lacking)
}

// startProxy runs a program in front of upstream. edits are old and new texts in turn.
func startProxy(t *testing.T, program, upstream string, edits ...string) *frontProxy {
	t.Helper()
	path, err := exec.LookPath(program)
	if err == nil {
		var spare net.Listener
		if spare, err = net.Listen("tcp", clientHost+":0"); err == nil {
			spare.Close()
		}
	}
	need(t, err)

	p := &frontProxy{t: t, dir: t.TempDir(), addr: "127.0.0.1:" + freePort()}
	p.url = "https://" + p.addr
	p.reach = check.Options{
		IdentityDir: t.TempDir(), TLS: p.writeCertificate(), Dialer: net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(clientHost)}},
	}
	cmd := exec.Command(path, p.configure(program, append(edits, "127.0.0.1:8090", upstream))...)
	output, err := os.Create(p.file("output.log"))
	must(t, err)
	defer output.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.dir, []string{"HOME=" + p.dir}, output, output
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the logs of %s:\n%s", program, p.logs())
		}
	})
	servicetest.Eventually(t, program+" answers", func() bool {
		conn, err := tls.Dial("tcp", p.addr, p.reach.TLS)
		return err == nil && conn.Close() == nil
	})
	return p
}

func (p *frontProxy) file(name string) string { return filepath.Join(p.dir, name) }

func (p *frontProxy) write(name string, text []byte) {
	must(p.t, os.WriteFile(p.file(name), text, 0o600))
}

// writeCertificate borrows package httptest's, which is for loopback, and returns what trusts it.
func (p *frontProxy) writeCertificate() *tls.Config {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	must(p.t, err)
	p.write("privkey.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	p.write("fullchain.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	return &tls.Config{RootCAs: roots}
}

// configure moves the shipped file to loopback and the test's folder, and returns the program's arguments.
func (p *frontProxy) configure(program string, edits []string) (args []string) {
	name := proxyKinds[program].file
	if program == "caddy" {
		edits = append(edits,
			"log default {", "admin off\nauto_https off\nocsp_stapling off\nskip_install_trust\ndefault_bind 127.0.0.1\nlog default {",
			"{$RELAY_DOMAIN:relay.example.com} {", p.url+" {\ntls fullchain.pem privkey.pem")
		args = []string{"run", "--config", name}
	} else {
		edits = append(edits, "listen 443", "listen "+p.addr, "listen [::]:443 ssl;", "",
			"/etc/letsencrypt/live/relay.example.com", p.dir, "/var/log/nginx", p.dir)
		// As in Debian's main file, there are logs that the relay's site would inherit.
		p.write("main.conf", []byte(`daemon off; master_process off; pid pid; error_log error.log info; events {}
			http { access_log access.log; client_body_temp_path body; proxy_temp_path proxy;
				fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused; include nginx.conf; }`))
		args = []string{"-p", p.dir, "-c", p.file("main.conf"), "-e", "stderr"}
	}
	shipped, err := os.ReadFile(filepath.Join("..", "deploy", name))
	must(p.t, err)
	text := string(shipped)
	for edit := range slices.Chunk(edits, 2) {
		if !strings.Contains(text, edit[0]) {
			p.t.Fatalf("deploy/%s has no %q", name, edit[0])
		}
		text = strings.ReplaceAll(text, edit[0], edit[1])
	}
	p.write(name, []byte(text))
	return args
}

func (p *frontProxy) logs() string {
	var all []byte
	names, _ := filepath.Glob(p.file("*.log"))
	for _, name := range names {
		text, _ := os.ReadFile(name)
		all = append(all, text...)
	}
	return string(all)
}

func (p *frontProxy) join() phone {
	p.t.Helper()
	conn, err := client.Dial(p.t.Context(), p.url, client.Options{TLS: p.reach.TLS, NetDial: p.reach.Dialer.DialContext})
	must(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	who := client.NewIdentity()
	must(p.t, conn.Login(who))
	return phone{conn, who, p.t}
}

// open makes a request, which must get this status. headers are names and values in turn.
func (p *frontProxy) open(status int, method, path string, body io.Reader, headers ...string) io.ReadCloser {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 2*patience)
	p.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, body)
	must(p.t, err)
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	transport := &http.Transport{TLSClientConfig: p.reach.TLS, DialContext: p.reach.Dialer.DialContext, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	must(p.t, err)
	if response.StatusCode != status {
		p.t.Fatalf("%s %.40s: want %d, got %s", method, path, status, response.Status)
	}
	return response.Body
}

func (p *frontProxy) fetch(status int, path string, headers ...string) string {
	p.t.Helper()
	body := p.open(status, http.MethodGet, path, nil, headers...)
	defer body.Close()
	text, err := io.ReadAll(body)
	must(p.t, err)
	return string(text)
}

func eachProxy(t *testing.T, test func(t *testing.T, program string)) {
	for program := range proxyKinds {
		t.Run(program, func(t *testing.T) { test(t, program) })
	}
}

// readerFunc runs in the middle of an io.MultiReader.
type readerFunc func() error

func (f readerFunc) Read([]byte) (int, error) { return 0, f() }

func TestProxyStreamsTheLargestFileAsAFrameAndAsAPost(t *testing.T) {
	file := filestest.Envelope(proto.MaxFile)
	eachProxy(t, func(t *testing.T, program string) {
		s := start(t, trustOnlyProxy, "WK_PLUS=everyone")
		proxy := startProxy(t, program, s.addr)
		p := proxy.join()
		collect := func() {
			offer := p.expect("FILE_OFFER")
			if proxy.fetch(200, p.downloadPath(offer)) != file {
				t.Fatal("wrong bytes")
			}
			p.acknowledge(offer)
		}
		p.tell(p.ID, file)
		collect()

		s.awaitEntries("spool", 0)
		post := fmt.Sprintf(`{"recipient_id":"%s",%s,"envelope":%q}`, p.ID, voucherFor(p.ID, p.Identity, time.Now().Unix()+600), file)
		spooling := readerFunc(func() error {
			for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
				if entries, _ := os.ReadDir(filepath.Join(s.dataDir, "spool")); len(entries) > 0 {
					return io.EOF
				}
			}
			return errors.New("the proxy holds the body back")
		})
		body := io.MultiReader(strings.NewReader(post[:4<<20]), spooling, strings.NewReader(post[4<<20:]))
		proxy.open(202, http.MethodPost, "/api/v1/queue/post", body, "X-Wiltkey-Spam-Protection", "voucher").Close()
		collect()
	})
}

func TestProxyForwardsTheAddressWhateverTheClientClaims(t *testing.T) {
	eachProxy(t, func(t *testing.T, program string) {
		s := start(t, trustOnlyProxy, "WK_ISSUANCE_DAILY_IP=1")
		proxy := startProxy(t, program, s.addr)
		for _, headers := range [][]string{
			nil, {"X-Forwarded-For", "192.0.2.9"}, {"X-Real-IP", "192.0.2.9"}, {"X-Real-IP", "junk", "X-Forwarded-For", "junk, 127.0.0.1"},
			{"Connection", "X-Real-IP, X-Forwarded-For"},
		} {
			if got := proxy.fetch(200, sidecar.AddressPath, headers...); got != `{"source":"proxy","address":"`+clientHost+`"}` {
				t.Errorf("with %q: %s", headers, got)
			}
		}

		// A socket counts against that address too: its one token of the day is then gone.
		proxy.join()
		direct, err := client.Dial(t.Context(), s.url, client.Options{NetDial: proxy.reach.Dialer.DialContext})
		must(t, err)
		defer direct.Close()
		if rejected, _ := errors.AsType[*client.RejectedError](direct.Login(client.NewIdentity())); rejected == nil {
			t.Fatal("the login through the proxy counted against another address")
		}
	})
}

func TestProxyPassesTheCheckAtTheRootAndUnderASubPath(t *testing.T) {
	eachProxy(t, func(t *testing.T, program string) {
		s := start(t, trustOnlyProxy)
		for path, edits := range map[string][]string{"": nil, "/relay/": proxyKinds[program].subPath} {
			proxy := startProxy(t, program, s.addr, edits...)
			if report := checkLive(t, proxy.url+path, proxy.reach, true, "sees you as "+clientHost); strings.Contains(report, "warn") {
				t.Errorf("under %q:\n%s", path, report)
			}
		}
	})
}

func TestProxyPassesABridgesUpgrade(t *testing.T) {
	peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, _, _, err := ws.UpgradeHTTP(r, w); err == nil {
			_, _ = io.WriteString(conn, r.URL.Path)
			conn.Close()
		}
	}))
	defer peer.Close()
	eachProxy(t, func(t *testing.T, program string) {
		proxy := startProxy(t, program, peer.Listener.Addr().String())
		link := proxy.open(101, http.MethodGet, "/bridge", nil, "Connection", "Upgrade", "Upgrade", "websocket",
			"Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
		defer link.Close()
		if said, _ := io.ReadAll(link); string(said) != "/bridge" {
			t.Fatalf("got %q", said)
		}
	})
}

func TestProxyLogsHoldNoSecret(t *testing.T) {
	eachProxy(t, func(t *testing.T, program string) {
		s := start(t, trustOnlyProxy, "WK_PLUS=everyone")
		proxy := startProxy(t, program, s.addr)
		p := proxy.join()
		p.tell(p.ID, filestest.Envelope(20<<20))
		download, now := p.downloadPath(p.expect("FILE_OFFER")), time.Now().Unix()
		signature := p.Sign(proto.QueueStatusText(p.ID.String(), now))
		poll := fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s", p.ID, p.Pubkey(), now, signature)

		// Requests that succeed, that break off at either end, and that find no relay.
		proxy.fetch(200, poll, "X-Device-Token", p.Token)
		proxy.fetch(200, download)
		proxy.open(200, http.MethodGet, download, nil).Close()
		cut := proxy.open(200, http.MethodGet, download, nil)
		_ = s.signal(syscall.SIGKILL)
		_, _ = io.Copy(io.Discard, cut)
		cut.Close()
		proxy.fetch(502, poll, "X-Device-Token", p.Token)
		proxy.fetch(502, download)
		proxy.fetch(502, "/last")
		servicetest.Eventually(t, "the last request is logged", func() bool { return strings.Contains(proxy.logs(), "/last") })

		logs := proxy.logs()
		if !strings.Contains(logs, "/api/v1/file") {
			t.Error("downloads are not logged at all")
		}
		_, token, _ := strings.Cut(download, "=")
		for _, secret := range []string{token, signature, p.Token, p.ID.String(), p.Pubkey(), clientHost} {
			if strings.Contains(logs, secret) {
				t.Errorf("the logs hold %s", secret)
			}
		}
	})
}

func TestProxyKeepsAnIdleSocketPastAMinute(t *testing.T) {
	build, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("it takes over a minute")
	}
	s := start(t, trustOnlyProxy)
	phones := []phone{
		startProxy(t, "caddy", s.addr).join(),
		startProxy(t, "nginx", s.addr).join(),
		startProxy(t, "nginx", s.addr, "proxy_read_timeout 300s", "proxy_read_timeout 60s").join(),
	}
	ended := make(chan error, len(phones))
	for _, p := range phones {
		go func() {
			_, err := p.Next(66 * time.Second)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				ended <- p.Sync(patience)
			} else {
				ended <- fmt.Errorf("an idle socket was disturbed: %w", err)
			}
		}()
	}
	t.Parallel() // only now, so that the minute passes while the other tests run
	for range phones {
		must(t, <-ended)
	}
}
