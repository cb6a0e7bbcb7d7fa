package bridge

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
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

// sameTime is the difference below which two clocks count as agreeing, since measuring it is no better.
const sameTime = 250 * time.Millisecond

// measureClock returns how far the accepting relay's clock is ahead, and tells it. In TLS 1.3 this
// is also where a caller learns that its key was refused.
func measureClock(conn net.Conn, now func() time.Time) (ahead time.Duration, err error) {
	var theirs wire.Number
	var asked time.Time
	for range 2 { // the first answer waits for the end of the handshake
		asked = now()
		if err := exchange(conn, &wire.Signal{}, &theirs); err != nil {
			return 0, err
		}
	}
	ours := asked.Add(now().Sub(asked) / 2).UnixMicro()
	err = wire.Write(conn, &wire.Number{Value: ours})
	return skew(theirs.Value - ours), err
}

// showClock is the other side of measureClock.
func showClock(conn net.Conn, now func() time.Time) (ahead time.Duration, err error) {
	var ours, theirs wire.Number
	for range 2 {
		if err := wire.Read(conn, &wire.Signal{}); err != nil {
			return 0, err
		}
		ours.Value = now().UnixMicro()
		if err := wire.Write(conn, &ours); err != nil {
			return 0, err
		}
	}
	err = wire.Read(conn, &theirs)
	return skew(theirs.Value - ours.Value), err
}

func skew(micros int64) time.Duration {
	if ahead := time.Duration(micros) * time.Microsecond; ahead.Abs() >= sameTime {
		return ahead
	}
	return 0
}

func exchange(conn net.Conn, request, reply wire.Message) error {
	if err := wire.Write(conn, request); err != nil {
		return err
	}
	return wire.Read(conn, reply)
}
