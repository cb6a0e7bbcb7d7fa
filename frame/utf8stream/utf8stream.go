// Package utf8stream validates UTF-8 that arrives in pieces cut at any byte.
package utf8stream

import "unicode/utf8"

// Validator holds the start of a rune that a piece left unfinished. The zero value is ready.
// It serves one goroutine at a time.
type Validator struct {
	cut [utf8.UTFMax]byte
	n   uint8
}

// Accept tells whether the text so far, with piece, is the start of valid UTF-8. It fails at the
// first byte that rules that out, after which v must not be used again.
func (v *Validator) Accept(piece []byte) bool {
	for v.n > 0 && len(piece) > 0 {
		v.cut[v.n], piece = piece[0], piece[1:]
		v.n++
		if r := v.cut[:v.n]; utf8.FullRune(r) { // true of an invalid start too
			if !utf8.Valid(r) {
				return false
			}
			v.n = 0
		}
	}
	for i := len(piece) - 1; i >= 0 && i > len(piece)-utf8.UTFMax; i-- {
		if utf8.RuneStart(piece[i]) {
			if !utf8.FullRune(piece[i:]) {
				v.n = uint8(copy(v.cut[:], piece[i:]))
				piece = piece[:i]
			}
			break
		}
	}
	return utf8.Valid(piece)
}

// Complete tells whether the text so far ends between runes.
func (v *Validator) Complete() bool { return v.n == 0 }
