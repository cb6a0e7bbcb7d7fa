package state

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"sync/atomic"

	"wiltkey-relay/store"
)

// The names under which the secrets are stored.
const (
	signingSecret = "signing_key"
	hashingSecret = "hashing_key"
)

// Keys reads the relay's secrets, which are made once and shared by all nodes. A relay may start
// before its database does, so each is read when it is first needed. It is safe for concurrent use.
type Keys struct {
	secrets store.Secrets
	// configured replaces the stored signing key, unless it is nil.
	configured       ed25519.PrivateKey
	signing, hashing atomic.Pointer[[]byte]
}

func (k *Keys) secret(ctx context.Context, name string, cache *atomic.Pointer[[]byte]) ([]byte, error) {
	if known := cache.Load(); known != nil {
		return *known, nil
	}
	value, err := k.secrets.Secret(ctx, name, randomSecret())
	if err == nil {
		cache.Store(&value)
	}
	return value, err
}

func randomSecret() []byte {
	secret := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(secret)
	return secret
}

// Signing is the key that signs certificates, and names the relay to its peers.
func (k *Keys) Signing(ctx context.Context) (ed25519.PrivateKey, error) {
	if k.configured != nil {
		return k.configured, nil
	}
	seed, err := k.secret(ctx, signingSecret, &k.signing)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

func (k *Keys) derive(ctx context.Context, purpose string) ([]byte, error) {
	secret, err := k.secret(ctx, hashingSecret, &k.hashing)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(purpose))
	return mac.Sum(nil), nil
}

// Download is the secret behind download tokens.
func (k *Keys) Download(ctx context.Context) ([]byte, error) { return k.derive(ctx, "downloads") }

// Address is the secret with which clients' addresses are hashed.
func (k *Keys) Address(ctx context.Context) ([]byte, error) { return k.derive(ctx, "addresses") }
