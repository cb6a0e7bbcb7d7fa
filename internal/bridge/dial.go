package bridge

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"time"
)

// The pause before a redial doubles from the first to the longest.
const (
	firstRedial   = 250 * time.Millisecond
	longestRedial = 30 * time.Second
)

func (p *peer) keepDialling() {
	var complaint string
	for pause := firstRedial; ; pause = min(2*pause, longestRedial) {
		switch err := p.dial(); {
		case err == nil:
			complaint, pause = "", firstRedial
		case p.ctx.Err() == nil && explain(err) != complaint:
			complaint = explain(err)
			p.log.Warn("cannot link to a peer in WK_BRIDGE_PEERS", "reason", complaint)
		}
		if !p.sleep(p.ctx, pause/2+rand.N(pause/2)) {
			return
		}
	}
}

// dial returns nil at the end of a link.
func (p *peer) dial() error {
	conn, err := dialSocket(p.ctx, p.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(p.ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeTime))
	secured := tls.Client(conn, pinned(p.certificate, func(key ed25519.PublicKey) bool { return p.Key.Equal(key) }))
	ahead, err := measureClock(secured, p.router.Now)
	if err == nil {
		p.serve(secured, ahead, true)
	}
	return err
}

// explain words a failure without the addresses in it.
func explain(err error) string {
	op, ok := errors.AsType[*net.OpError](err)
	switch lookup, isLookup := errors.AsType[*net.DNSError](err); {
	case isLookup:
		return lookup.Err
	case !ok:
		return err.Error()
	case op.Op == "remote error" && op.Err.Error() == "tls: bad certificate":
		return "the other side does not list this relay's key"
	}
	return op.Err.Error()
}
