package bridge

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"wiltkey-relay/internal/bridge/wire"
)

var (
	errUnlisted = errors.New("the other side's key is not the listed one")
	errVersion  = errors.New("the other side does not speak " + wire.Protocol)
)

// certificateOf wraps a key for TLS. Nothing in the certificate but the key is ever checked.
func certificateOf(key ed25519.PrivateKey) (tls.Certificate, error) {
	template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// pinned is the TLS of either side. It completes only with a relay that proves a key which listed accepts.
func pinned(certificate tls.Certificate, listed func(ed25519.PublicKey) bool) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{certificate},
		NextProtos:             []string{wire.Protocol},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection takes the place of authorities
		VerifyConnection: func(state tls.ConnectionState) error {
			if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !ok || !listed(key) {
				return errUnlisted
			}
			if state.NegotiatedProtocol != wire.Protocol {
				return errVersion
			}
			return nil
		},
	}
}
