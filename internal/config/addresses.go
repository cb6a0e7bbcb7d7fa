package config

import (
	"crypto/ed25519"
	"encoding/hex"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The kinds of network address. Each is empty if unset.
type (
	// Host is an IP address without brackets, or a host name.
	Host string
	// ListenAddr is host:port, or empty for "off".
	ListenAddr string
	// Endpoint is a host or host:port, without a scheme.
	Endpoint string
	// RedisAddr is host:port, a comma-separated list of them, or a redis:// or rediss:// URL.
	RedisAddr string
	// PostgresURL is a postgres:// URL, or a connection string of keywords and values.
	PostgresURL string
)

// Peer is a relay to bridge to.
type Peer struct {
	Key ed25519.PublicKey
	URL string // ws, wss, http or https; empty if the peer dials this relay
}

// hostName has a letter or underscore in it, so that a mistyped IP address is no name.
var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z_][\w.-]*$`)

func parseHost(text string) (Host, bool) {
	host := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	_, err := netip.ParseAddr(host)
	return Host(host), err == nil || hostName.MatchString(host)
}

// splitHost reads a host with or without a port.
func splitHost(text string) (host, port string, ok bool) {
	if bare, ok := parseHost(text); ok {
		return string(bare), "", true
	}
	host, port, err := net.SplitHostPort(text)
	_, ok = parseHost(host)
	return host, port, err == nil && ok && isPort(port)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

func parseListenAddr(text string) (ListenAddr, bool) {
	if isOff(text) {
		return "", true
	}
	_, port, ok := splitHost(text)
	return ListenAddr(text), ok && port != "" || strings.HasPrefix(text, ":") && isPort(text[1:])
}

func parseProxies(text string) ([]netip.Prefix, bool) {
	if isOff(text) {
		return nil, true
	}
	return parseList(text, parseProxy)
}

func parseProxy(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		addr, _ := netip.ParseAddr(strings.Trim(text, "[]"))
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	if addr := prefix.Addr(); addr.Is4In6() { // peers are matched unmapped
		prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), prefix.IsValid()
}

// parseURL refuses a fragment, and an @ in the path: there, a password's # or / has cut the host short.
func parseURL(text string, schemes ...string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && slices.Contains(schemes, u.Scheme) && u.Opaque == "" &&
		!strings.Contains(text, "#") && !strings.Contains(u.Path, "@")
}

// lowerScheme leaves the rest of a URL exactly as it was typed.
func lowerScheme(text string, u *url.URL) string { return u.Scheme + text[len(u.Scheme):] }

func parseServer(text string) (string, bool) {
	_, _, ok := splitHost(text)
	return text, ok
}

var redisDatabase = regexp.MustCompile(`^/?\d*$`)

func parseRedisAddr(text string) (RedisAddr, bool) {
	if u, ok := parseURL(text, "redis", "rediss"); ok {
		_, ok = parseList(u.Host, parseServer)
		return RedisAddr(lowerScheme(text, u)), ok && redisDatabase.MatchString(u.Path)
	}
	servers, ok := parseList(text, parseServer)
	return RedisAddr(strings.Join(servers, ",")), ok
}

var postgresKeywords = regexp.MustCompile(`^[a-z_]+\s*=`)

func parsePostgresURL(text string) (PostgresURL, bool) {
	if u, ok := parseURL(text, "postgres", "postgresql"); ok {
		return PostgresURL(lowerScheme(text, u)), true
	}
	return PostgresURL(text), postgresKeywords.MatchString(text)
}

func parseEndpoint(text string) (Endpoint, bool) {
	text = strings.TrimSuffix(strings.ToLower(text), "/")
	server, ok := parseServer(strings.TrimPrefix(strings.TrimPrefix(text, "https://"), "http://"))
	return Endpoint(server), ok
}

func parsePeers(text string) ([]Peer, bool) {
	seen := map[string]bool{}
	return parseList(text, func(entry string) (Peer, bool) {
		keyText, address, dials := strings.Cut(entry, "@")
		key, err := hex.DecodeString(keyText)
		if err != nil || len(key) != ed25519.PublicKeySize || seen[string(key)] {
			return Peer{}, false
		}
		seen[string(key)] = true
		if !dials {
			return Peer{Key: key}, true
		}
		u, ok := parseURL(address, "wss", "ws", "https", "http")
		if !ok {
			return Peer{}, false
		}
		_, ok = parseServer(u.Host)
		return Peer{key, lowerScheme(address, u)}, ok
	})
}
