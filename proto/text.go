package proto

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

// Masks for looking at eight bytes at once.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
	lowBits  = 0x7f * eachByte
)

const (
	unitEscapeLen = len(`\u0000`)
	pairEscapeLen = 2 * unitEscapeLen
)

// unescaped maps the letter of a two-byte escape to its meaning, and other bytes to 0.
var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// escapeLetter maps a byte that needs escaping to the letter of its two-byte escape, or to 0.
var escapeLetter = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

// specials flags the quotes, backslashes and control characters of w in their high bits. Only the
// lowest flag is exact. Flipping bit 1 puts the quote right above the control characters.
func specials(w uint64) uint64 {
	return (((w ^ 0x02*eachByte) - 0x21*eachByte) | ((w ^ '\\'*eachByte) - eachByte)) &^ w & highBits
}

// skipPlain returns the index of the first byte from i on that a JSON string cannot hold as it
// is, or len(in).
func skipPlain(in []byte, i int) int {
	for ; i+16 <= len(in); i += 16 {
		words := in[i : i+16 : i+16]
		if found := specials(binary.LittleEndian.Uint64(words)); found != 0 {
			return i + bits.TrailingZeros64(found)>>3
		}
		if found := specials(binary.LittleEndian.Uint64(words[8:])); found != 0 {
			return i + 8 + bits.TrailingZeros64(found)>>3
		}
	}
	for i < len(in) && in[i] >= ' ' && in[i] != '"' && in[i] != '\\' {
		i++
	}
	return i
}

// skipEscapedQuotes passes whole words whose only special bytes are \" pairs, as in the JSON that
// envelopes hold, and counts the pairs. Unlike a search for each escape, no step waits for the
// one before. i must not lie inside an escape, and neither does end.
func skipEscapedQuotes(in []byte, i int) (end, pairs int) {
	var carry uint64 // flags byte 0 if the word before ended in a backslash
	for ; i+8 <= len(in); i += 8 {
		w := binary.LittleEndian.Uint64(in[i : i+8 : i+8])
		backslashes := ^(((w&lowBits ^ '\\'*eachByte) + lowBits) | w) & highBits
		quotesAndControls := ^(((w&lowBits ^ 0x02*eachByte) + 0x5f*eachByte) | w) & highBits
		escaped := backslashes<<8 | carry
		// Bit 5 tells a quote from a control character.
		if escaped == 0 || escaped != quotesAndControls || escaped&^(w<<2) != 0 {
			break
		}
		carry = backslashes >> 56
		pairs += int((escaped >> 7) * eachByte >> 56)
	}
	return i - int(carry>>7), pairs
}

// What readEscape returns in place of a length.
const (
	escapeCut     = 0
	escapeInvalid = -1
)

// readEscape reads the escape at the start of b. A surrogate pair is one escape, and a lone
// surrogate is U+FFFD.
func readEscape(b []byte) (r rune, n int) {
	if len(b) >= 2 && unescaped[b[1]] != 0 {
		return rune(unescaped[b[1]]), 2
	}
	r, n = readUnitEscape(b)
	if n != unitEscapeLen || !utf16.IsSurrogate(r) {
		return r, n
	}
	low, m := readUnitEscape(b[n:])
	if m == escapeCut {
		return 0, escapeCut
	}
	if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
		n = pairEscapeLen
	}
	return r, n
}

// readUnitEscape reads \uXXXX.
func readUnitEscape(b []byte) (r rune, n int) {
	if len(b) > 0 && b[0] != '\\' || len(b) > 1 && b[1] != 'u' {
		return 0, escapeInvalid
	}
	for i := 2; i < min(len(b), unitEscapeLen); i++ {
		switch c := b[i]; {
		case c-'0' < 10:
			r = r<<4 | rune(c-'0')
		case (c|0x20)-'a' < 6:
			r = r<<4 | rune((c|0x20)-'a'+10)
		default:
			return 0, escapeInvalid
		}
	}
	if len(b) < unitEscapeLen {
		return 0, escapeCut
	}
	return r, unitEscapeLen
}

// AppendText appends decoded as the inside of a JSON string. Only ASCII is ever escaped, so valid
// UTF-8 may be passed in pieces that are cut at any byte.
func AppendText(dst, decoded []byte) []byte {
	const digits = "0123456789abcdef"
	for i := 0; ; i++ {
		start := i
		i = skipPlain(decoded, i)
		dst = append(dst, decoded[start:i]...)
		if i == len(decoded) {
			return dst
		}
		if c := decoded[i]; escapeLetter[c] != 0 {
			dst = append(dst, '\\', escapeLetter[c])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&0xf])
		}
	}
}

// AppendDecoded appends the string that t spells. dst may be t[:0], to decode in place.
func (t Text) AppendDecoded(dst []byte) []byte {
	for len(t) > 0 {
		if t[0] != '\\' {
			plain := bytes.IndexByte(t, '\\')
			if plain < 0 {
				return append(dst, t...)
			}
			dst, t = append(dst, t[:plain]...), t[plain:]
		}
		if len(t) >= 2 && unescaped[t[1]] != 0 {
			dst, t = append(dst, unescaped[t[1]]), t[2:]
			continue
		}
		r, n := readEscape(t)
		if n <= 0 { // in valid Text, only a lone surrogate near the end
			r, n = utf8.RuneError, min(unitEscapeLen, len(t))
		}
		dst, t = utf8.AppendRune(dst, r), t[n:]
	}
	return dst
}
