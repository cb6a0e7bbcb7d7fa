// Package gate decides who gets in: the signed challenge, device tokens, and the proof of work,
// puzzle and daily cap that guard their issue. It takes messages and gives replies, and knows no
// sockets.
package gate

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// AuthTimeout is how long a client has for its AUTH. The caller enforces it, and each Outcome.Wait.
const AuthTimeout = 5 * time.Second

// Options is what a Gate is made of. Devices to Log are required.
type Options struct {
	Devices  store.Devices
	Counter  limiter.Counter
	Guard    *limiter.Guard
	Resolver *limiter.Resolver
	Clock    clockwork.Clock
	Log      *slog.Logger

	Difficulty      int // leading zero hex digits of a proof of work
	DailyPerAddress int // tokens for one address in a UTC day
	Puzzle          PuzzleMode
	ClosedEnrolment bool
	Cores           int      // for checking signatures; 0 means one
	Capabilities    []string // for AUTH_OK
}

// Gate is safe for concurrent use.
type Gate struct {
	// checking has a place for each signature check under way. More than one a core would only keep
	// the event loops waiting.
	checking   chan struct{}
	options    Options
	capWarning sync.Once
}

// New returns a Gate.
func New(options Options) *Gate {
	return &Gate{options: options, checking: make(chan struct{}, max(options.Cores, 1))}
}

// Begin starts a login from the client's address. It does not block.
func (g *Gate) Begin(client netip.Addr) *Login {
	l := &Login{gate: g, client: client, expects: proto.Auth}
	rand.Read(l.challenge[:])
	return l
}

func (g *Gate) verify(auth *proto.Message, signed []byte) (proto.ID, bool) {
	g.checking <- struct{}{}
	defer func() { <-g.checking }()
	return proto.Verify(auth.Pubkey, auth.Signature, signed)
}

// CheckToken checks an identity's device token. It may block. The error is one of ErrTokenMissing,
// ErrTokenInvalid and ErrBarred, or wraps ErrStoreDown.
func (g *Gate) CheckToken(ctx context.Context, id proto.ID, token []byte) (store.Standing, error) {
	held, err := g.lookUp(ctx, id, token)
	return held.standing, err
}

// ShutOut tells that enrolment is closed to an identity, which so could never fetch mail. It may block.
func (g *Gate) ShutOut(ctx context.Context, id proto.ID) (bool, error) {
	if !g.options.ClosedEnrolment {
		return false, nil
	}
	device, standing, err := g.options.Devices.Device(ctx, id)
	return err == nil && isStranger(device, standing), err
}
