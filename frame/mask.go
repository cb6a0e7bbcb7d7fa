package frame

import (
	"encoding/binary"
	"math/bits"
)

// unmask XORs p with key, whose lowest byte applies first. It returns the key for the bytes that
// follow p, and whether p is now all ASCII, which spares most text a second pass. ws.Cipher and
// utf8.Valid are faster on long payloads, but slower on those the size of a chat message.
func unmask(p []byte, key uint32) (nextKey uint32, ascii bool) {
	le := binary.LittleEndian
	wide := uint64(key)<<32 | uint64(key)
	var seen uint64
	i := 0
	for ; i+32 <= len(p); i += 32 {
		q := p[i : i+32 : i+32]
		a, b, c, d := le.Uint64(q)^wide, le.Uint64(q[8:])^wide, le.Uint64(q[16:])^wide, le.Uint64(q[24:])^wide
		le.PutUint64(q, a)
		le.PutUint64(q[8:], b)
		le.PutUint64(q[16:], c)
		le.PutUint64(q[24:], d)
		seen |= a | b | c | d
	}
	for ; i+8 <= len(p); i += 8 {
		q := p[i : i+8 : i+8]
		w := le.Uint64(q) ^ wide
		le.PutUint64(q, w)
		seen |= w
	}
	for ; i < len(p); i++ {
		p[i] ^= byte(key)
		seen |= uint64(p[i])
		key = bits.RotateLeft32(key, -8)
	}
	return key, seen&0x8080808080808080 == 0
}
