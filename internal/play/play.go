// Package play grants Plus (plus.go) and certifies apps (integrity.go) on Google Play's word, and
// rations the calls to Google that this takes (quota.go).
package play

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/google"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Why nothing is granted. The texts are shown to the user.
var (
	ErrBarred      = errors.New("the operator keeps this identity out")
	ErrUnchecked   = errors.New("the relay cannot check this with Google now")
	ErrNoAccount   = errors.New("this relay is not set up to check this with Google")
	ErrNotEntitled = errors.New("the purchase does not give Plus")
	ErrNoChallenge = errors.New("the challenge is unknown, used or expired")
	ErrBadVerdict  = errors.New("the app or the device did not pass Play Integrity")
)

// Options configure Play. All are required.
type Options struct {
	Google       *google.Client
	Devices      store.Devices
	Purchases    store.Purchases
	Certificates store.Certificates
	Counter      limiter.Counter
	SigningKey   func(context.Context) (ed25519.PrivateKey, error)
	// Refresh makes a user's stored standing take effect on their open sockets.
	Refresh func(context.Context, proto.ID) error
	Clock   clockwork.Clock
	Log     *slog.Logger
}

// Play is safe for concurrent use. Its methods block.
type Play struct {
	opts                 Options
	purchases, integrity quota
	warning              limiter.Seldom
}

// New contacts nobody.
func New(opts Options) *Play {
	return &Play{
		opts:      opts,
		purchases: quota{name: "purchases", perUser: 12, perAddress: 120, strangers: 800, total: 8000},
		// A day overlaps 25 of these hours at most, which keeps within Google's default of 10,000.
		integrity: quota{name: "integrity", perUser: 6, perAddress: 30, strangers: 100, total: 400},
	}
}

// Caller is an identity that has signed a request.
type Caller struct {
	ID       proto.ID
	Address  limiter.Address
	Standing store.Standing
	// Enrolled tells that it has had a device token, which costs more than making a key.
	Enrolled bool
}

// Admit looks a signer up, or fails with ErrBarred.
func (p *Play) Admit(ctx context.Context, id proto.ID, from limiter.Address) (Caller, error) {
	device, standing, err := p.opts.Devices.Device(ctx, id)
	if err == nil && standing.Access == store.Barred {
		err = ErrBarred
	}
	return Caller{id, from, standing, device != store.Device{}}, err
}

// warn logs at most once a minute, since users set the pace.
func (p *Play) warn(message string, args ...any) {
	if p.warning.Due(p.opts.Clock.Now()) {
		p.opts.Log.Warn(message, args...)
	}
}
