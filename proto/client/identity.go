package client

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"

	"wiltkey-relay/proto"
)

// Identity is a user's key and device token. Signing is safe from any goroutine, but Login writes
// Token, so logins that run at once need a copy each.
type Identity struct {
	Key ed25519.PrivateKey
	ID  proto.ID
	// Token is the device token; empty until a relay has issued one.
	Token string
}

// NewIdentity makes an identity with a random key.
func NewIdentity() *Identity {
	var seed [ed25519.SeedSize]byte
	rand.Read(seed[:])
	return IdentityFromSeed(seed)
}

// IdentityFromSeed makes the identity that seed determines.
func IdentityFromSeed(seed [ed25519.SeedSize]byte) *Identity {
	who := &Identity{Key: ed25519.NewKeyFromSeed(seed[:])}
	who.ID = proto.IDOf(who.publicKey())
	return who
}

// Pubkey returns the public key in hex.
func (who *Identity) Pubkey() string { return hex.EncodeToString(who.publicKey()) }

// Sign returns the signature of text in hex. Package proto has the texts that REST asks for.
func (who *Identity) Sign(text []byte) string { return hex.EncodeToString(ed25519.Sign(who.Key, text)) }

func (who *Identity) publicKey() []byte { return who.Key[ed25519.SeedSize:] }

// SolveWork returns the lowest nonce that proves work over payload. Each step of difficulty makes
// it take 16 times as long.
func SolveWork(challenge, payload string, difficulty int) int64 {
	prefix, suffix := []byte(challenge), []byte(payload)
	sum := make([]byte, 0, sha256.Size)
	for nonce := int64(0); ; nonce++ {
		work := proto.NewWork(prefix, nonce)
		work.Write(suffix)
		if proto.WorkDone(work.Sum(sum), difficulty) {
			return nonce
		}
	}
}
