package store

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"

	"wiltkey-relay/proto"
)

// PurchaseHash is the SHA-256 of a Google Play purchase token.
type PurchaseHash [sha256.Size]byte

// Purchase is what Google has said of a subscription.
type Purchase struct {
	Hash  PurchaseHash
	Owner proto.ID
	// Expires is 0 for a purchase that gives nobody Plus.
	Expires int64
	// Replaces is a purchase that this one revokes for good, or zero.
	Replaces PurchaseHash
}

// Purchases keeps subscriptions. A user's Standing.PlusUntil is the latest expiry of those they own.
type Purchases interface {
	// RecordPurchase takes a purchase from its former owner, and grants it unless it has expired or
	// been revoked. It returns the users whose standing may have changed.
	RecordPurchase(ctx context.Context, p Purchase) (granted bool, concerned []proto.ID, err error)
}

// Certificate is a relay's signed word that a user runs the genuine app.
type Certificate struct {
	User            proto.ID
	ClientType      string
	Issued, Expires int64
	Signature       [ed25519.SignatureSize]byte
	RelayKey        [ed25519.PublicKeySize]byte
}

// Certificates keeps one certificate for each user.
type Certificates interface {
	// PutCertificate stores a certificate, unless the user has one that was issued later.
	PutCertificate(ctx context.Context, c Certificate) error
	// Certificate returns an unexpired certificate, or ErrNotFound.
	Certificate(ctx context.Context, user proto.ID) (Certificate, error)
}

// PushTokens keeps one FCM token for each user.
type PushTokens interface {
	// PutPushToken stores a token, unless the user has one that expires later.
	PutPushToken(ctx context.Context, user proto.ID, token string, expires int64) error
	// PushToken returns an unexpired token, or ErrNotFound.
	PushToken(ctx context.Context, user proto.ID) (string, error)
	// DeletePushToken deletes a user's token if it is the given one, or if that is empty.
	DeletePushToken(ctx context.Context, user proto.ID, token string) error
}
