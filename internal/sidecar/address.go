package sidecar

import (
	"net/http"
	"net/netip"
)

// AddressPath is where "wiltkey-relay check URL" learns whether a proxy's word is believed.
const AddressPath = "/api/v1/address"

// AddressSource says how a request came by the address that it counts against.
type AddressSource string

// With all but FromProxy, that address is the peer's.
const (
	FromProxy          AddressSource = "proxy"           // a trusted proxy names the client
	FromPeer           AddressSource = "peer"            // there are no forwarding headers
	FromUntrustedProxy AddressSource = "untrusted_proxy" // the headers are ignored
	FromConflict       AddressSource = "conflict"        // the headers disagree
	FromNoClient       AddressSource = "no_client"       // the headers name only proxies, or junk
)

// AddressReport is the answer at AddressPath. It never holds the peer's address, which may be that
// of a proxy inside the operator's network.
type AddressReport struct {
	Source  AddressSource `json:"source"`
	Address netip.Addr    `json:"address,omitzero"`
}

func (s *Server) reportAddress(r *Request) error {
	resolver := s.opts.Resolver
	peer, forwardedFor, realIP := origin(r.HTTP)
	peer = resolver.Client(peer, nil, nil) // as the resolver spells it
	believes := func(forwardedFor, realIP []byte) bool { return resolver.Client(peer, forwardedFor, realIP) != peer }

	report := AddressReport{Source: FromNoClient}
	switch {
	case len(forwardedFor)+len(realIP) == 0:
		report.Source = FromPeer
	case !resolver.Trusts(peer):
		report.Source = FromUntrustedProxy
	case believes(forwardedFor, realIP):
		report = AddressReport{FromProxy, resolver.Client(peer, forwardedFor, realIP)}
	case believes(forwardedFor, nil) || believes(nil, realIP):
		report.Source = FromConflict
	}
	return r.Reply(http.StatusOK, report)
}
