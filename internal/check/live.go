package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	answerTimeout = 15 * time.Second
	// transferTimeout lets 50 MB through a line of 1 Mbit/s.
	transferTimeout = 8 * time.Minute
	maxAnswer       = 1 << 20

	fixPath = "give the URL that the app is given; under a sub-path, the proxy must strip that path " +
		"(handle_path in Caddy; in nginx, a / at the end of both location and proxy_pass)"
	fixLog = "see the relay's log, and run wiltkey-relay check on its machine"
)

// Options adjust Live.
type Options struct {
	// IdentityDir keeps the check's identity for each URL, so that only its first run takes a token.
	IdentityDir string
	// TLS replaces the default configuration.
	TLS    *tls.Config
	Dialer net.Dialer
}

// visit is one run of Live, on one goroutine.
type visit struct {
	Options
	ctx  context.Context
	base *url.URL
	http *http.Client

	reached netip.Addr // where the URL led
	proxied bool       // whether a proxy is known to stand in between
	banned  bool
	who     *client.Identity
	socket  *client.Conn
}

// Live uses the relay at address as a phone would. It sends mail only to itself, and collects it.
// Warnings are no error.
func Live(ctx context.Context, out io.Writer, address string, opts Options) error {
	base, err := baseURL(address)
	if err != nil {
		return err
	}
	v := &visit{Options: opts, ctx: ctx, base: base}
	v.http = &http.Client{
		// With a dialer of its own, a transport speaks HTTP/1.1, as the app does.
		Transport:     &http.Transport{DialContext: v.Dialer.DialContext, TLSClientConfig: opts.TLS, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	r := &report{out: out}
	if !r.step("ping", v.ping) {
		return r.result()
	}
	r.step("address", v.address)
	if r.step("socket", v.openSocket) {
		if r.step("login", v.login) {
			r.step("message", v.message)
			r.step("file", v.file)
			r.step("signed poll", v.poll)
		}
		v.socket.Close()
	}
	r.step("large post", v.largePost)
	return cmp.Or(ctx.Err(), r.result())
}

// baseURL reads a relay's address in the forms in which people pass it around.
func baseURL(address string) (*url.URL, error) {
	if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
		address = "https://" + address
	}
	u, err := url.Parse(address)
	if err == nil {
		u.Scheme = map[string]string{"http": "http", "ws": "http", "https": "https", "wss": "https"}[u.Scheme]
	}
	if err != nil || u.Scheme == "" || u.Hostname() == "" {
		return nil, errors.New("the relay's URL must look like https://relay.example.com or http://192.168.1.5:8090")
	}
	return &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host), Path: strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/ws")}, nil
}

// answer is a response, read to its end.
type answer struct {
	status int
	header http.Header
	body   []byte
	// refusal is the relay's own explanation. A proxy's error pages have none.
	refusal string
}

func (a answer) String() string {
	if a.refusal != "" {
		return fmt.Sprintf("the relay answers %d: %.200s", a.status, a.refusal)
	}
	return fmt.Sprintf("the answer is %d %s", a.status, http.StatusText(a.status))
}

func (a answer) decode(into any) bool {
	return a.status == http.StatusOK && json.Unmarshal(a.body, into) == nil
}

// unexpected explains an answer that no step has a better word for.
func (a answer) unexpected() error {
	switch {
	case a.status == http.StatusTooManyRequests && a.refusal != "":
		return failure(a.String(), "wait a minute, or raise WK_HTTP_RATE_PER_MIN")
	case a.refusal != "":
		return failure(a.String(), fixLog)
	case a.status >= http.StatusInternalServerError:
		return failure(a.String(), "the proxy cannot reach the relay: start it, and compare the proxy's upstream with PORT and WK_BIND")
	}
	return failure(a.String()+", and not the relay's", "have the proxy pass every path to the relay, without a login of its own")
}

func (v *visit) get(path string, header http.Header) (answer, error) {
	return v.request(answerTimeout, http.MethodGet, path, header, "")
}

func (v *visit) request(timeout time.Duration, method, path string, header http.Header, body string) (answer, error) {
	ctx, cancel := context.WithTimeout(v.ctx, timeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		v.reached = got.Conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	}})
	request, err := http.NewRequestWithContext(ctx, method, v.base.String()+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	if header != nil {
		request.Header = header
	}
	response, err := v.http.Do(request)
	if err != nil {
		return answer{}, errors.Unwrap(err) // without the URL, which may hold a token
	}
	defer response.Body.Close()
	a := answer{status: response.StatusCode, header: response.Header}
	a.body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	var refusal struct{ Error string }
	if json.Unmarshal(a.body, &refusal) == nil {
		a.refusal = refusal.Error
	}
	return a, err
}

func (v *visit) ping() (string, error) {
	a, err := v.get("/ping", nil)
	if err != nil {
		return "", withFix(err, fixConnection(err))
	}
	var pong struct{ Status, Mode string }
	switch {
	case a.header.Get("Location") != "":
		return "", failure(fmt.Sprintf("redirected to %.200s", a.header.Get("Location")), "give the app, and this check, the final URL")
	case a.status == http.StatusBadRequest && v.base.Scheme == "http":
		return "", failure(a.String(), "if this port speaks TLS, write https://")
	case a.status >= http.StatusInternalServerError, a.status == http.StatusUnauthorized:
		return "", a.unexpected()
	case !a.decode(&pong) || pong.Status != "ok":
		return "", failure(fmt.Sprintf("no relay's ping at %s/ping: %s", v.base, a), fixPath)
	}
	// The relay itself has no TLS, no sub-path and neither of these headers.
	v.proxied = v.base.Scheme == "https" || v.base.Path != "" || a.header.Get("Server")+a.header.Get("Via") != ""
	seen := fmt.Sprintf("%s answers, in %.20s mode", v.base, pong.Mode)
	if v.base.Scheme == "http" && isPublic(v.reached) {
		return "", warning(seen+", without TLS: the network sees who writes to whom", "put Caddy in front of the relay")
	}
	return seen, nil
}

func fixConnection(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "phones need a current certificate for this name from a public authority, with its chain (fullchain.pem); " +
			"if it is one, check this machine's clock"
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "check the name's spelling, and its A or AAAA record"
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return "this port has no TLS: write http://, or give the proxy's port"
	}
	if remote, ok := errors.AsType[*net.OpError](err); ok && remote.Op == "remote error" {
		return "the proxy has no certificate for this name: see its log; Caddy needs ports 80 and 443 open to get one"
	}
	return "check that the proxy and the relay run, and that the firewall lets this port through"
}

// largePost sends an envelope that is one byte too long. The relay reads all of it before it
// refuses, keeps none of it, and does not count it towards a ban.
func (v *visit) largePost() (string, error) {
	if v.banned {
		return "", warning("not tried, because of the ban", "")
	}
	const fix = "allow bodies of 128 MB: client_max_body_size 128m in nginx, no lower request_body max_size in Caddy"
	body := fmt.Sprintf(`{"recipient_id":"%s","envelope":"%s"}`, client.NewIdentity().ID, strings.Repeat("x", proto.MaxFile+1))
	a, err := v.request(transferTimeout, http.MethodPost, "/api/v1/queue/post", http.Header{"Content-Type": {"application/json"}}, body)
	switch {
	case err != nil:
		return "", failure("a 50 MB body was cut off: "+err.Error(), fix)
	case a.refusal == files.ErrTooBig.Error():
		return "a 50 MB body reaches the relay", nil
	case a.refusal == "", a.status == http.StatusRequestEntityTooLarge:
		return "", failure("the proxy stops a 50 MB body: "+a.String(), fix)
	}
	return "", a.unexpected()
}
