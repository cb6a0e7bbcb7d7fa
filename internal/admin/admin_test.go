package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
)

func answer(health Health, method, url, site string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	request.Header.Set("Sec-Fetch-Site", site)
	Handler(Options{
		Addr: "relay.example.org:8091", Health: func() Health { return health }, Collect: func(context.Context, *Metrics) {},
	}).ServeHTTP(response, request)
	return response
}

func TestWebPagesCannotReachThePort(t *testing.T) {
	for _, c := range []struct {
		method, url, site string
		want              int
	}{
		{"GET", "http://127.0.0.1:8091/metrics", "same-origin", 200},
		{"GET", "http://[::1]/metrics", "", 200},
		{"GET", "http://relay:8091/metrics", "", 200},
		{"GET", "http://Relay.Example.org.:8091/metrics", "", 200},
		{"GET", "http://relay.default.svc.cluster.local/metrics", "", 200},
		{"GET", "http://localhost/", "cross-site", 200},
		{"GET", "http://public.example/readyz", "", 200},
		{"GET", "http://rebound.example:8091/", "", 403},
		{"GET", "http://127.0.0.1.rebound.example/metrics", "", 403},
		{"GET", "http://localhost.rebound.example/debug/pprof/heap", "", 403},
		{"GET", "http://localhost/debug/pprof/profile", "cross-site", 403},
		{"POST", "http://localhost/metrics", "", 405},
		{"GET", "http://localhost/block", "", 404},
	} {
		if got := answer(Health{}, c.method, c.url, c.site).Code; got != c.want {
			t.Errorf("%v: got %d", c, got)
		}
	}
}

func TestReadiness(t *testing.T) {
	fine, minor, vital := Check{OK: true, Vital: true, Fault: "unseen"}, Check{Fault: "minor"}, Check{Vital: true, Fault: "vital"}
	for _, c := range []struct {
		health Health
		status int
		body   string
	}{
		{Health{Checks: []Check{fine}}, 200, "ready\n"},
		{Health{Checks: []Check{fine, minor}}, 200, "degraded\nminor\n"},
		{Health{Checks: []Check{vital, minor}}, 503, "not ready\nvital\nminor\n"},
		{Health{Stopping: true, Checks: []Check{minor}}, 503, "not ready\nthe relay is stopping\nminor\n"},
	} {
		if got := answer(c.health, http.MethodGet, "/readyz", ""); got.Code != c.status || got.Body.String() != c.body {
			t.Errorf("%v: got %d %q", c, got.Code, got.Body)
		}
	}
}

func TestHistogramIsCumulative(t *testing.T) {
	var m Metrics
	m.Histogram("t", "Time.", []float64{0.000128, 2}, []int64{1, 0, 4}, 1.5)
	const want = "# HELP t Time.\n# TYPE t histogram\n" +
		`t_bucket{le="0.000128"} 1` + "\n" + `t_bucket{le="2"} 1` + "\n" + `t_bucket{le="+Inf"} 5` + "\nt_sum 1.5\nt_count 5\n"
	if string(m.text) != want {
		t.Errorf("got\n%s", m.text)
	}
}

func TestPageNamesNoOtherHost(t *testing.T) {
	for _, url := range regexp.MustCompile(`(https?:|["'(])//[^"]*`).FindAllString(statusPage, -1) {
		if url != "http://www.w3.org/2000/svg" { // a namespace, which is never fetched
			t.Errorf("the page names %s", url)
		}
	}
}
