package limiter

import (
	"bytes"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
)

var (
	ip      = netip.MustParseAddr
	proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10")}
	quiet   = slog.New(slog.DiscardHandler)
)

func TestClient(t *testing.T) {
	const proxy, client, forged = "10.0.0.1", "203.0.113.7", "198.51.100.1"
	r := NewResolver(proxies, nil, quiet)
	for _, c := range []struct{ peer, forwardedFor, realIP, want string }{
		{client, "", "", client},
		{client, forged, forged, client},
		{proxy, "", "", proxy},
		{proxy, client, "", client},
		{proxy, "", client, client},
		{proxy, client, client, client},
		{proxy, client, forged, proxy},
		{proxy, client, "10.0.0.2", client},
		{proxy, "10.0.0.2", client, client},
		{proxy, "10.0.0.2,10.0.0.3", "10.0.0.2", proxy},
		{proxy, forged + ", " + client + " ,\t10.0.0.2:80, ,", "", client},
		{proxy, "junk, " + client + ":4711", "::ffff:" + client, client},
		{proxy, forged + ", unknown", "", proxy},
		{proxy, "unknown", forged, proxy},
		{proxy, client, "junk", proxy},
		{proxy, "[2001:DB8::1]:443", "[2001:db8::1]", "2001:db8::1"},
		{proxy, `"2001:db8::1%eth0"`, "", "2001:db8::1"},
		{"::ffff:" + proxy, client, "", client},
		{"fe80::1%eth0", client, "", client},
	} {
		if got := r.Client(ip(c.peer), []byte(c.forwardedFor), []byte(c.realIP)); got != ip(c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func FuzzClientCannotChooseItsAddress(f *testing.F) {
	f.Add("198.51.100.1", "198.51.100.1")
	f.Add("[::1%,", "10.0.0.9")
	r, proxy, client := NewResolver(proxies, nil, quiet), ip("10.0.0.1"), ip("203.0.113.7")
	f.Fuzz(func(t *testing.T, forwardedFor, realIP string) {
		appending := r.Client(proxy, []byte(forwardedFor+", "+client.String()), []byte(realIP))
		naming := r.Client(proxy, []byte(forwardedFor), []byte(client.String()))
		if appending != client && appending != proxy || naming != client && naming != proxy {
			t.Fatalf("counted as %v and %v", appending, naming)
		}
	})
}

func TestUntrustedHeadersAreLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	r := NewResolver(proxies, nil, slog.New(slog.NewTextHandler(&log, nil)))
	if r.Client(ip("203.0.113.7"), nil, nil); log.Len() > 0 {
		t.Errorf("a direct client was logged: %s", &log)
	}
	for range 3 {
		r.Client(ip("203.0.113.7"), []byte("203.0.113.8"), nil)
	}
	if strings.Count(log.String(), "WK_TRUSTED_PROXIES") != 1 || strings.Contains(log.String(), "203.0") {
		t.Errorf("log: %s", &log)
	}
}

func TestHash(t *testing.T) {
	r := NewResolver(nil, []byte("one"), quiet)
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"203.0.113.7", "::ffff:203.0.113.7", true},
		{"::ffff:203.0.113.7", "::ffff:203.0.113.8", false},
		{"2001:db8::1", "2001:db8::ffff:0:0:2%eth0", true},
		{"2001:db8::1", "2001:db8:0:1::1", false},
	} {
		a, b := r.Hash(ip(c.a)), r.Hash(ip(c.b))
		if (a.Key("k") == b.Key("k")) != c.same || (a.ID() == b.ID()) != c.same {
			t.Errorf("%+v", c)
		}
	}
	before, other := r.Hash(ip("203.0.113.7")), NewResolver(nil, []byte("two"), quiet)
	r.SetKey([]byte("two"))
	if after := r.Hash(ip("203.0.113.7")); after == before || after != other.Hash(ip("203.0.113.7")) {
		t.Error("the hash does not follow the key")
	}
}
