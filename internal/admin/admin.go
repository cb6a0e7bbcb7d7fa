// Package admin serves the admin port: metrics, health, profiles and a status page. Nothing on it
// changes the relay, or names a user.
package admin

import (
	"context"
	_ "embed" // the status page
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

//go:embed status.html
var statusPage string

// scrapeSize is room for the metrics of a relay with all its parts.
const scrapeSize = 12 << 10

const pagePolicy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'"

// Options say what the port shows. The functions are called for each request, on any goroutine.
type Options struct {
	// Addr is where the port listens. A host name in it may be used to reach the port.
	Addr    string
	Health  func() Health
	Collect func(context.Context, *Metrics)
	Log     *slog.Logger
}

// Listen serves the port until stop is called.
func Listen(opts Options) (stop func() error, err error) {
	listener, err := net.Listen("tcp", opts.Addr)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler: Handler(opts), ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(listener)
	}()
	return func() error {
		defer func() { <-served }()
		return server.Close()
	}, nil
}

// Handler answers the port's requests.
func Handler(opts Options) http.Handler {
	started := time.Now()
	machine, _ := os.Hostname()
	ownNames := []string{hostOf(opts.Addr), hostOf(machine)}

	mux := http.NewServeMux()
	// Load balancers ask these under the public name.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { opts.Health().answer(w) })
	for path, handler := range map[string]http.HandlerFunc{
		"/{$}": servePage,
		"/metrics": func(w http.ResponseWriter, r *http.Request) {
			m := Metrics{text: make([]byte, 0, scrapeSize)}
			opts.Health().write(&m)
			opts.Collect(r.Context(), &m)
			writeProcess(&m, started)
			w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
			_, _ = w.Write(m.text)
		},
		"/debug/pprof/":        pprof.Index,
		"/debug/pprof/cmdline": pprof.Cmdline,
		"/debug/pprof/profile": pprof.Profile,
		"/debug/pprof/trace":   pprof.Trace,
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			switch site := r.Header.Get("Sec-Fetch-Site"); {
			case !isPrivateName(hostOf(r.Host), ownNames):
				http.Error(w, "ask for the admin port by IP address, as localhost, or by the name in WK_ADMIN_ADDR", http.StatusForbidden)
			case r.URL.Path != "/" && strings.HasSuffix(site, "-site"): // a profile costs CPU
				http.Error(w, "other sites may only link to the status page", http.StatusForbidden)
			default:
				handler(w, r)
			}
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		mux.ServeHTTP(w, r)
	})
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", pagePolicy)
	_, _ = io.WriteString(w, statusPage)
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.Trim(address, "[]."))
}

// isPrivateName tells that no stranger's DNS can answer for host, and so point a web page at this port.
func isPrivateName(host string, ownNames []string) bool {
	if _, err := netip.ParseAddr(host); err == nil || !strings.Contains(host, ".") || slices.Contains(ownNames, host) {
		return true
	}
	return slices.ContainsFunc([]string{".localhost", ".local", ".internal", ".home.arpa"}, func(reserved string) bool {
		return strings.HasSuffix(host, reserved)
	})
}
