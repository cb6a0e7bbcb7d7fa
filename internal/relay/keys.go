package relay

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"sync/atomic"

	"wiltkey-relay/limiter"
	"wiltkey-relay/store"
)

// The names under which the secrets are stored.
const (
	signingSecret = "signing_key"
	hashingSecret = "hashing_key"
)

// keyring reads the relay's secrets, which are made once and shared by all nodes. A relay may start
// before its database does, so each is read when it is first needed. It is safe for concurrent use.
type keyring struct {
	secrets store.Secrets
	// configured replaces the stored signing key, unless it is nil.
	configured       ed25519.PrivateKey
	signing, hashing atomic.Pointer[[]byte]
}

func (k *keyring) secret(ctx context.Context, name string, cache *atomic.Pointer[[]byte]) ([]byte, error) {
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

// signingKey signs certificates, and names the relay to its peers.
func (k *keyring) signingKey(ctx context.Context) (ed25519.PrivateKey, error) {
	if k.configured != nil {
		return k.configured, nil
	}
	seed, err := k.secret(ctx, signingSecret, &k.signing)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

func (k *keyring) derive(ctx context.Context, purpose string) ([]byte, error) {
	secret, err := k.secret(ctx, hashingSecret, &k.hashing)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(purpose))
	return mac.Sum(nil), nil
}

func (k *keyring) downloadKey(ctx context.Context) ([]byte, error) { return k.derive(ctx, "downloads") }

func (r *Relay) loadKeys() error {
	r.keys = &keyring{secrets: r.stores.db, configured: r.Config.AttestationKey}
	r.resolver = limiter.NewResolver(r.Config.TrustedProxies, randomSecret(), r.Log)
	load := func() error {
		key, err := r.keys.derive(r.ctx, "addresses")
		if err == nil {
			r.resolver.SetKey(key)
			_, err = r.keys.signingKey(r.ctx)
		}
		return err
	}
	if r.stores.db.Healthy() {
		return load()
	}
	r.background.Go(func() {
		for r.ctx.Err() == nil {
			if err := r.stores.db.Ready(r.ctx); err != nil && r.ctx.Err() == nil {
				r.fail(err)
				return
			}
			if load() == nil {
				return
			}
		}
	})
	return nil
}
