package proto

import (
	"crypto/sha256"
	"encoding/hex"
)

// ID names a user: the SHA-256 of their Ed25519 public key.
type ID [sha256.Size]byte

// Anonymous is the sender of a REST post that no voucher names. It is the zero ID.
var Anonymous ID

// anonymousName is how the app expects Anonymous to be spelled in sender_id.
const anonymousName = "offline_queue_router"

// IDOf returns the id of the identity with this public key.
func IDOf(publicKey []byte) ID { return sha256.Sum256(publicKey) }

// ParseID reads 64 hex digits of either case.
func ParseID(text []byte) (id ID, ok bool) {
	if len(text) != hex.EncodedLen(len(id)) {
		return id, false
	}
	_, err := hex.Decode(id[:], text)
	return id, err == nil
}

// String spells the id in lower-case hex.
func (id ID) String() string { return hex.EncodeToString(id[:]) }
