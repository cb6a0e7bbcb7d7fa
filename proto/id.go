package proto

import (
	"crypto/sha256"
	"encoding/binary"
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
	valid := uint64(highBits)
	for i := range len(id) / 4 {
		w := binary.LittleEndian.Uint64(text[8*i:])
		// Adding 0x80-c to an ASCII byte sets its high bit if it is at least c.
		lower := w | 0x20*eachByte
		digits := (w + (0x80-'0')*eachByte) &^ (w + (0x7f-'9')*eachByte)
		letters := (lower + (0x80-'a')*eachByte) &^ (lower + (0x7f-'f')*eachByte)
		valid &= (digits | letters) &^ w

		v := w&(0x0f*eachByte) + (w>>6&eachByte)*9
		v = (v<<4 | v>>8) & 0x00ff00ff00ff00ff
		v = (v | v>>8) & 0x0000ffff0000ffff
		binary.LittleEndian.PutUint32(id[4*i:], uint32(v|v>>16))
	}
	if valid != highBits {
		return ID{}, false
	}
	return id, true
}

// String spells the id in lower-case hex.
func (id ID) String() string { return hex.EncodeToString(id[:]) }
