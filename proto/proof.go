package proto

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"strconv"
	"time"
)

// The puzzle that the gate may set.
const (
	PuzzleStrips = 5
	PuzzleTTL    = 90 * time.Second
)

// smallOrderKeys spells the y of each point of order 1, 2, 4 or 8, then the two of them that
// have a second, unreduced encoding. Anyone can sign for such a key.
var smallOrderKeys = [...]string{
	"0100000000000000000000000000000000000000000000000000000000000000",
	"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	"0000000000000000000000000000000000000000000000000000000000000000",
	"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
	"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
	"edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	"eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
}

// hasSmallOrder compares encodings, which spares decompressing the point a second time.
func hasSmallOrder(key [ed25519.PublicKeySize]byte) bool {
	key[len(key)-1] &^= 0x80 // the sign of x
	var y [2 * len(key)]byte
	hex.Encode(y[:], key[:])
	return slices.Contains(smallOrderKeys[:], string(y[:]))
}

// Verify checks an Ed25519 signature of text, and returns the signer's id. Key and signature are
// hex of either case. A key of small order never passes.
func Verify(pubkeyHex, signatureHex, text []byte) (ID, bool) {
	var key [ed25519.PublicKeySize]byte
	var signature [ed25519.SignatureSize]byte
	if !decodeHex(key[:], pubkeyHex) || !decodeHex(signature[:], signatureHex) ||
		hasSmallOrder(key) || !ed25519.Verify(key[:], text, signature[:]) {
		return ID{}, false
	}
	return IDOf(key[:]), true
}

// decodeHex fills dst exactly.
func decodeHex(dst, text []byte) bool {
	if len(text) != hex.EncodedLen(len(dst)) {
		return false
	}
	_, err := hex.Decode(dst, text)
	return err == nil
}

// NewWork starts the hash of a proof of work. The caller writes the payload: the public key's hex
// at the gate, the decoded envelope for a post.
func NewWork(challenge []byte, nonce int64) hash.Hash {
	work := sha256.New()
	work.Write(challenge)
	work.Write(strconv.AppendInt(nil, nonce, 10))
	return work
}

// WorkDone tells whether sum, spelled in hex, starts with difficulty zeros.
func WorkDone(sum []byte, difficulty int) bool {
	if difficulty > 2*len(sum) {
		return false
	}
	for i := range difficulty {
		if sum[i/2]&(0xf0>>(i%2*4)) != 0 {
			return false
		}
	}
	return true
}

// PuzzleAnswer returns the slide that solves the puzzle with this seed.
func PuzzleAnswer(seedHex []byte) int64 {
	sum := sha256.Sum256(slices.Concat(seedHex, []byte("k")))
	return int64(PuzzleStrips-sum[0]%PuzzleStrips) % PuzzleStrips
}
