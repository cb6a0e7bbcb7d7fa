package gate

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const tokenSize = 32

// A token's times, in seconds.
const (
	hour = 60 * 60
	day  = 24 * hour

	tokenLife   = 60 * day
	renewWithin = 7 * day
	// A replaced token works for oldTokenLife more, and is itself renewed only near the end of that.
	// Renewed at once, the app's two sockets would keep replacing each other's tokens.
	oldTokenLife   = day
	renewOldWithin = 12 * hour
	// Tokens issued within twinsWithin of each other may have gone to two sockets of one app.
	twinsWithin = 10 * 60
)

// The errors of CheckToken.
var (
	ErrTokenMissing = errors.New("no device token was given")
	ErrTokenInvalid = errors.New("the device token is unknown or expired")
	ErrBarred       = errors.New("the operator keeps this identity out")
	ErrStoreDown    = errors.New("the device token cannot be checked now")
)

// holding is a good token and its identity's record.
type holding struct {
	token    store.Token
	device   store.Device
	standing store.Standing
}

func (g *Gate) lookUp(ctx context.Context, id proto.ID, token []byte) (holding, error) {
	if len(token) == 0 {
		return holding{}, ErrTokenMissing
	}
	device, standing, err := g.options.Devices.Device(ctx, id)
	if err != nil {
		return holding{}, fmt.Errorf("%w: %w", ErrStoreDown, err)
	}
	if standing.Access == store.Barred {
		return holding{}, ErrBarred
	}
	// Comparing hashes leaks nothing that leads to a token, so it need not take constant time.
	hash, now := hashToken(token), g.now()
	for _, kept := range [...]store.Token{device.Current, device.Previous} {
		if kept.Hash == hash && kept.Expires > now {
			return holding{kept, device, standing}, nil
		}
	}
	return holding{}, ErrTokenInvalid
}

// welcomeBack admits the holder of a good token, with a new one if that is due. If another socket
// renewed it first, or the store fails, the token in hand still works and the login stands.
func (g *Gate) welcomeBack(ctx context.Context, user proto.ID, held holding) Outcome {
	now, within := g.now(), int64(renewWithin)
	if held.token.Expires < held.device.Current.Expires-twinsWithin { // neither the newest nor its twin
		within = renewOldWithin
	}
	if held.token.Expires-now <= within {
		// The token that was shown stays, since the app's other socket may be about to show it too.
		fresh := newToken(now)
		next := store.Device{Current: fresh.Token, Previous: store.Token{Hash: held.token.Hash, Expires: now + oldTokenLife}}
		if swapped, err := g.options.Devices.SwapDevice(ctx, user, held.device.Current.Hash, next); swapped && err == nil {
			return g.admit(TokenRenewed, user, held.standing, fresh)
		}
	}
	return g.admit(TokenAccepted, user, held.standing, freshToken{})
}

// displaced returns what remains of an identity's token when it enrols again. A twin keeps its whole
// life, because nobody knows which of the two the app saves last.
func displaced(token store.Token, now int64) store.Token {
	if issued := token.Expires - tokenLife; now-issued > twinsWithin {
		token.Expires = min(token.Expires, now+oldTokenLife)
	}
	return token
}

// freshToken is a token on its way to the client, the only time that the relay has its text.
type freshToken struct {
	store.Token
	text string
}

func newToken(now int64) freshToken {
	text := randomHex(tokenSize)
	return freshToken{store.Token{Hash: hashToken(text), Expires: now + tokenLife}, string(text)}
}

func hashToken(text []byte) store.TokenHash {
	if bytes.ContainsAny(text, "ABCDEF") {
		text = bytes.ToLower(text)
	}
	return sha256.Sum256(text)
}

func randomHex(size int) []byte {
	random := make([]byte, size)
	rand.Read(random)
	return hex.AppendEncode(nil, random)
}

func (g *Gate) now() int64 { return g.options.Clock.Now().Unix() }
