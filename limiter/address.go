package limiter

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Address stands for a client's IPv4 address or IPv6 /64. It is a keyed hash, so that what is
// stored under it does not tell the address.
type Address [16]byte

// Key returns the address's key for the Counter, of the kind prefix.
func (a Address) Key(prefix string) string { return prefix + ":" + hex.EncodeToString(a[:]) }

// ID returns the address in the shape of a user id, which no user has.
func (a Address) ID() (id [32]byte) {
	copy(id[:], a[:])
	return id
}

// Resolver finds the client behind proxies. It is safe for concurrent use, and never blocks.
type Resolver struct {
	trusted []netip.Prefix
	key     atomic.Pointer[[sha256.Size]byte]
	log     *slog.Logger
	warning sync.Once
}

// NewResolver believes the forwarding headers of the trusted peers, and hashes with key.
func NewResolver(trusted []netip.Prefix, key []byte, log *slog.Logger) *Resolver {
	r := &Resolver{trusted: trusted, log: log}
	r.SetKey(key)
	return r
}

// SetKey replaces the key. Every address then has a new hash, and starts its counts afresh.
func (r *Resolver) SetKey(key []byte) {
	sum := sha256.Sum256(key)
	r.key.Store(&sum)
}

// Hash returns the Address under which a client is counted.
func (r *Resolver) Hash(client netip.Addr) Address {
	// All inputs have one length, so a hash behind a secret prefix cannot be extended.
	var input [sha256.Size + 16]byte
	copy(input[:], r.key.Load()[:])
	ip := client.As16()
	if client.Unmap().Is6() {
		clear(ip[8:])
	}
	copy(input[sha256.Size:], ip[:])
	sum := sha256.Sum256(input[:])
	return Address(sum[:])
}

// Client returns the address that a request counts against, given its X-Forwarded-For and X-Real-IP
// headers. The lines of a repeated X-Forwarded-For are joined by commas, in order.
//
// A proxy may set one header and pass on the client's forgery of the other. So when the two
// disagree, or one is unreadable, the request counts against the proxy.
func (r *Resolver) Client(peer netip.Addr, forwardedFor, realIP []byte) netip.Addr {
	peer = plain(peer)
	if len(forwardedFor) == 0 && len(realIP) == 0 {
		return peer
	}
	if !r.Trusts(peer) {
		r.warning.Do(func() {
			r.log.Warn("ignoring X-Forwarded-For and X-Real-IP from a peer that is not a trusted proxy; " +
				"if it is your proxy, add it to WK_TRUSTED_PROXIES, or all its users share one address's limits")
		})
		return peer
	}
	client, forwarded := r.lastUntrusted(forwardedFor)
	named, given := r.candidate(realIP)
	if !forwarded {
		client = named
	}
	if !client.IsValid() || given && named != client {
		return peer
	}
	return client
}

// lastUntrusted stops at junk too, since whatever stands before it is the client's own word.
func (r *Resolver) lastUntrusted(list []byte) (netip.Addr, bool) {
	for len(list) > 0 {
		comma := bytes.LastIndexByte(list, ',')
		if addr, found := r.candidate(list[comma+1:]); found {
			return addr, true
		}
		list = list[:max(comma, 0)]
	}
	return netip.Addr{}, false
}

// candidate finds nothing in a blank entry or a trusted proxy, and the zero Addr in junk.
func (r *Resolver) candidate(entry []byte) (addr netip.Addr, found bool) {
	text := string(bytes.Trim(entry, " \t\""))
	if text == "" {
		return addr, false
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	if addr = plain(addr); r.Trusts(addr) {
		return netip.Addr{}, false
	}
	return addr, true
}

// Trusts tells whether an address, as Client spells it, is a trusted proxy's.
func (r *Resolver) Trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(r.trusted, func(proxies netip.Prefix) bool { return proxies.Contains(addr) })
}

// plain gives each address one spelling, the one that prefixes match.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
