package play

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"

	"wiltkey-relay/internal/google"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	challengeLife   = 5 * time.Minute
	certificateLife = 7 * 24 * time.Hour
)

// Challenge is what an app must have Play Integrity vouch for.
type Challenge struct {
	ServerNonce string
	Expected    [sha256.Size]byte
	RelayKey    ed25519.PublicKey
}

func challengeKey(user proto.ID) string { return "integrity-challenge:" + user.String() }

// deriveChallenge stretches the number that a Counter can keep into a nonce.
func deriveChallenge(key ed25519.PrivateKey, user proto.ID, seed int64) Challenge {
	mac := hmac.New(sha256.New, key.Seed())
	mac.Write(binary.BigEndian.AppendUint64([]byte(challengeKey(user)), uint64(seed)))
	nonce := hex.EncodeToString(mac.Sum(nil))
	return Challenge{nonce, sha256.Sum256([]byte(nonce + ":" + user.String())), key.Public().(ed25519.PublicKey)}
}

// Challenge replaces the caller's challenge with a new one.
func (p *Play) Challenge(ctx context.Context, who Caller) (Challenge, error) {
	key, err := p.opts.SigningKey(ctx)
	if err != nil {
		return Challenge{}, err
	}
	var random [8]byte
	rand.Read(random[:])
	seed := int64(binary.BigEndian.Uint64(random[:])>>11) + 1 // never 0, and exact in Redis's Lua
	p.opts.Counter.Set(ctx, challengeKey(who.ID), seed, challengeLife)
	return deriveChallenge(key, who.ID, seed), nil
}

// Attest uses up the caller's challenge, and certifies them if Google vouches for the answer.
func (p *Play) Attest(ctx context.Context, who Caller, integrityToken string) (none store.Certificate, err error) {
	if !p.opts.Google.CanAttest() {
		return none, ErrNoAccount
	}
	key, err := p.opts.SigningKey(ctx)
	if err != nil {
		return none, err
	}
	seed := p.opts.Counter.Take(ctx, challengeKey(who.ID))
	if seed == 0 {
		return none, ErrNoChallenge
	}
	challenge := deriveChallenge(key, who.ID, seed)
	err = p.ask(ctx, &p.integrity, who, func(ctx context.Context) error {
		return p.opts.Google.Attest(ctx, integrityToken, challenge.Expected[:])
	})
	if errors.Is(err, google.ErrRejected) {
		return none, ErrBadVerdict
	} else if err != nil {
		return none, err
	}

	now := p.opts.Clock.Now()
	c := store.Certificate{User: who.ID, ClientType: "play_official", Issued: now.Unix(), Expires: now.Add(certificateLife).Unix()}
	if who.Standing.PlusUntil > c.Issued { // Plus that the operator gives everyone is no purchase
		c.ClientType = "play_plus"
	}
	copy(c.Signature[:], ed25519.Sign(key, proto.CertificateText(c.User.String(), c.ClientType, c.Issued, c.Expires)))
	copy(c.RelayKey[:], challenge.RelayKey)
	return c, p.opts.Certificates.PutCertificate(ctx, c)
}

// Certificate returns a user's live certificate, or store.ErrNotFound. A barred user has none.
func (p *Play) Certificate(ctx context.Context, user proto.ID) (store.Certificate, error) {
	c, err := p.opts.Certificates.Certificate(ctx, user)
	if err != nil {
		return c, err
	}
	_, standing, err := p.opts.Devices.Device(ctx, user)
	if err == nil && standing.Access == store.Barred {
		err = store.ErrNotFound
	}
	return c, err
}
