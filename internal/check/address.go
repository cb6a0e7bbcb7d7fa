package check

import (
	"net/http"
	"net/netip"

	"wiltkey-relay/internal/sidecar"
)

const (
	// forged is from a range that is kept for documentation.
	forged = "192.0.2.1"

	sharedLimits = ", so all users share one address's limits"
	fixHeaders   = "have the proxy replace both X-Forwarded-For and X-Real-IP with the client's address, " +
		"as the supplied Caddyfile and nginx.conf do"
)

func isPublic(addr netip.Addr) bool { return addr.IsGlobalUnicast() && !addr.IsPrivate() }

// address finds out whether the relay tells clients apart.
func (v *visit) address() (string, error) {
	seen, err := v.askAddress(nil)
	if err != nil {
		return "", err
	}
	switch seen.Source {
	case sidecar.FromPeer:
		if v.proxied {
			return "", failure("the proxy does not forward the client's address"+sharedLimits, fixHeaders)
		}
		return "no sign of a proxy; the relay goes by the connection's address", nil
	case sidecar.FromUntrustedProxy:
		return "", failure("the relay does not trust the proxy"+sharedLimits,
			"set WK_TRUSTED_PROXIES to the address from which the proxy reaches the relay")
	case sidecar.FromConflict:
		return "", failure("X-Forwarded-For and X-Real-IP disagree"+sharedLimits, fixHeaders)
	case sidecar.FromNoClient:
		return "", warning("the proxy is trusted, but the address that it forwards is a trusted proxy's too, or unreadable",
			"run this check from another machine; if it says the same there, narrow WK_TRUSTED_PROXIES and look at the proxy's headers")
	}

	switch lied, err := v.askAddress(http.Header{"X-Forwarded-For": {forged}, "X-Real-Ip": {forged}}); {
	case err != nil:
		return "", err
	case lied.Source != sidecar.FromProxy || lied.Address.String() == forged:
		return "", failure("the proxy passes on a client's own forwarding header, with which it escapes its limits", fixHeaders)
	case isPublic(v.reached) && !isPublic(seen.Address):
		return "", warning("the relay sees you as "+seen.Address.String()+", which is no public address",
			"unless you are on the relay's own network, something in front of the proxy hides clients' addresses")
	}
	return "the relay sees you as " + seen.Address.String() + ", and ignores a forged address", nil
}

func (v *visit) askAddress(header http.Header) (seen sidecar.AddressReport, err error) {
	a, err := v.get(sidecar.AddressPath, header)
	switch {
	case err != nil:
		return seen, withFix(err, fixConnection(err))
	case a.status == http.StatusForbidden && a.refusal != "":
		v.banned = true
		return seen, failure(a.String(), "wait up to 30 minutes; if all users are banned together, set WK_TRUSTED_PROXIES")
	case a.status == http.StatusNotFound:
		return seen, warning("this relay, or its proxy, does not serve "+sidecar.AddressPath, "")
	case !a.decode(&seen):
		return seen, a.unexpected()
	}
	return seen, nil
}
