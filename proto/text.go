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

// skipBase64 passes blocks that are surely plain, by a test that is cheaper than specials but also
// stops at spaces and at what is not ASCII.
func skipBase64(in []byte, i int) int {
	doubts := func(word []byte) uint64 {
		w := binary.LittleEndian.Uint64(word)
		return (w - '#'*eachByte) | ((w ^ '\\'*eachByte) - eachByte)
	}
	for ; i+32 <= len(in); i += 32 {
		block := in[i : i+32 : i+32]
		if (doubts(block)|doubts(block[8:])|doubts(block[16:])|doubts(block[24:]))&highBits != 0 {
			break
		}
	}
	return i
}

// skipNestedJSON passes whole words whose only special bytes are \" and \\, as in the JSON that
// envelopes hold, and counts those escapes. Unlike a search for each escape, a step hardly waits for
// the one before. i must not lie inside an escape, and neither does end.
func skipNestedJSON(in []byte, i int) (end, escapes int) {
	var carry uint64 // flags byte 0 if the word before ended inside an escape
	for ; i+8 <= len(in); i += 8 {
		w := binary.LittleEndian.Uint64(in[i : i+8 : i+8])
		backslashes := ^(((w&lowBits ^ '\\'*eachByte) + lowBits) | w) & highBits
		quotesAndControls := ^(((w&lowBits ^ 0x02*eachByte) + 0x5f*eachByte) | w) & highBits
		openers := backslashes
		escaped := openers<<8 | carry
		if escaped != quotesAndControls { // there is more than \"
			openers = everyOther(backslashes &^ carry)
			escaped = openers<<8 | carry
			if escaped&^backslashes != quotesAndControls {
				break
			}
		}
		// Bit 5 tells a quote from a control character.
		if escaped == 0 || quotesAndControls&^(w<<2) != 0 {
			break
		}
		carry = openers >> 56
		escapes += int((escaped >> 7) * eachByte >> 56)
	}
	return i - int(carry>>7), escapes
}

// everyOther keeps the first, third and so on of each run of flagged bytes. The subtraction borrows
// along a run that starts at an odd byte, and so shifts its pattern by one.
func everyOther(flags uint64) uint64 {
	const oddBytes = 0x8000800080008000
	return ((flags<<8 | oddBytes) - flags ^ oddBytes) & flags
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

// shortRun is how many plain bytes after an escape are copied one by one. Escapes come in clusters,
// and a search only pays over a longer way.
const shortRun = 8

// AppendText appends decoded as the inside of a JSON string. Only ASCII is ever escaped, so valid
// UTF-8 may be passed in pieces that are cut at any byte.
func AppendText(dst, decoded []byte) []byte {
	const digits = "0123456789abcdef"
	for i := 0; ; {
		start := i
		i = skipPlain(decoded, i)
		dst = append(dst, decoded[start:i]...)
		if i == len(decoded) {
			return dst
		}
		for plain := 0; i < len(decoded) && plain < shortRun; i++ {
			switch c := decoded[i]; {
			case escapeLetter[c] != 0:
				dst, plain = append(dst, '\\', escapeLetter[c]), 0
			case c < ' ':
				dst, plain = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&0xf]), 0
			default:
				dst, plain = append(dst, c), plain+1
			}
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
		i := 0
		for plain := 0; i < len(t) && plain < shortRun; i++ {
			c := t[i]
			if plain++; c == '\\' {
				if i+1 == len(t) || unescaped[t[i+1]] == 0 {
					break
				}
				c, i, plain = unescaped[t[i+1]], i+1, 0
			}
			dst = append(dst, c)
		}
		if t = t[i:]; i > 0 {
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
