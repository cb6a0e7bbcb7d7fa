package proto

import "unicode/utf8"

// token is what the lexer found.
type token uint8

const (
	tokenNone  token = iota // the input is used up
	tokenError              // see lexer.err
	tokenKey
	tokenString
	tokenNumber
	tokenNull
	tokenBool
	tokenObject // {
	tokenArray  // [
	tokenClose  // } or ]
)

// lexState is what the lexer expects next.
type lexState uint8

const (
	wantObject lexState = iota
	wantKeyOrClose
	wantKey
	wantColon
	wantValueOrClose
	wantValue
	wantCommaOrClose
	wantNothing

	inKey
	inString
	inNull
	inBool
	inNumber
)

// maxShort is the length of the longest key, number or string that lexer.short keeps: an id.
const maxShort = 64

// lexer validates one JSON object, UTF-8 aside, and splits it into tokens. Its input may be cut
// at any byte: keys, strings and numbers then come in pieces, none of which ends inside an escape.
// The zero value is ready. It serves one goroutine at a time.
type lexer struct {
	// mendSurrogates lets the lexer overwrite lone surrogate escapes in its input.
	mendSurrogates bool

	// The latest key, string or number.
	more    bool  // further pieces follow
	escaped bool  // this piece holds escapes
	before  int64 // decoded bytes in earlier pieces
	size    int64 // decoded bytes up to and including this piece

	state  lexState
	depth  uint8  // open containers
	arrays uint64 // a stack of bits, innermost lowest: is the container an array?
	number numberState
	rest   string // what a literal still lacks
	err    error

	cutLen    uint8
	cut       [pairEscapeLen]byte // an escape that the input ended in
	cutRune   [utf8.UTFMax]byte   // what it turned out to mean
	shortText [maxShort]byte
}

func (l *lexer) reset(mendSurrogates bool) {
	*l = lexer{mendSurrogates: mendSurrogates}
}

// done tells whether the object has been closed.
func (l *lexer) done() bool { return l.state == wantNothing }

// next returns the first token of in[i:], the spelling of its piece, and where to go on.
func (l *lexer) next(in []byte, i int) (token, Text, int) {
	state := l.state
	if state >= inKey {
		return l.resume(in, i)
	}
	for ; i < len(in); i++ {
		switch c := in[i]; {
		case c == '"':
			switch state {
			case wantKey, wantKeyOrClose:
				l.state = inKey
			case wantValue, wantValueOrClose:
				l.state = inString
			default:
				return l.unexpected(state)
			}
			l.size = 0
			return l.quoted(in, i+1)
		case c == ':' && state == wantColon:
			state = wantValue
		case c == ',' && state == wantCommaOrClose:
			state = wantKey
			if l.arrays&1 != 0 {
				state = wantValue
			}
		case c == '}' || c == ']':
			mayClose := state == wantCommaOrClose || state == wantKeyOrClose || state == wantValueOrClose
			if !mayClose || (c == ']') != (l.arrays&1 != 0) {
				return l.unexpected(state)
			}
			l.arrays >>= 1
			l.depth--
			l.state = wantCommaOrClose
			if l.depth == 0 {
				l.state = wantNothing
			}
			return tokenClose, nil, i + 1
		case c == '{' && state == wantObject, state == wantValue && c > ' ', state == wantValueOrClose && c > ' ':
			return l.unquoted(in, i)
		case c != ' ' && c != '\n' && c != '\r' && c != '\t':
			return l.unexpected(state)
		}
	}
	l.state = state
	return tokenNone, nil, i
}

// unquoted starts a value other than a string.
func (l *lexer) unquoted(in []byte, i int) (token, Text, int) {
	switch c := in[i]; c {
	case '{', '[':
		if l.depth == MaxDepth {
			return l.fail(ErrTooDeep)
		}
		l.depth++
		l.arrays <<= 1
		if c == '{' {
			l.state = wantKeyOrClose
			return tokenObject, nil, i + 1
		}
		l.arrays |= 1
		l.state = wantValueOrClose
		return tokenArray, nil, i + 1
	case 'n':
		l.state, l.rest = inNull, "null"
	case 't':
		l.state, l.rest = inBool, "true"
	case 'f':
		l.state, l.rest = inBool, "false"
	default:
		l.state, l.number = inNumber, numberStart
	}
	l.size = int64(len(l.rest))
	return l.resume(in, i)
}

// resume goes on with the token that the lexer is in.
func (l *lexer) resume(in []byte, i int) (token, Text, int) {
	switch {
	case i == len(in):
		return tokenNone, nil, i
	case l.state == inNumber:
		return l.numeral(in, i)
	case l.state == inNull || l.state == inBool:
		return l.literal(in, i)
	case l.cutLen > 0:
		return l.cutEscape(in, i)
	}
	return l.quoted(in, i)
}

// quoted reads a key or string up to its closing quote or the end of the input.
func (l *lexer) quoted(in []byte, start int) (token, Text, int) {
	i, saved := start, 0 // saved is how much shorter the escapes become when decoded
	for {
		if i = skipPlain(in, i); i == len(in) {
			return l.piece(len(in)-start, saved), in[start:], i
		}
		if in[i] == '"' {
			tok := l.piece(i-start, saved)
			l.more, l.state = false, wantCommaOrClose
			if tok == tokenKey {
				l.state = wantColon
			}
			return tok, in[start:i], i + 1
		}
		if in[i] != '\\' {
			return l.fail(ErrMalformed)
		}
		for i+1 < len(in) && in[i] == '\\' && in[i+1] != '"' && in[i+1] != '\\' && unescaped[in[i+1]] != 0 {
			i, saved = i+2, saved+1
		}
		if i == len(in) || in[i] != '\\' {
			continue
		}
		if i+1 < len(in) && unescaped[in[i+1]] != 0 {
			end, escapes := skipNestedJSON(in, i+2)
			i, saved = skipBase64(in, end), saved+1+escapes
			continue
		}
		r, n := readEscape(in[i:])
		switch {
		case n == escapeInvalid:
			return l.fail(ErrMalformed)
		case n == escapeCut:
			l.cutLen = uint8(copy(l.cut[:], in[i:]))
			return l.piece(i-start, saved), in[start:i], len(in)
		case r == utf8.RuneError && l.mendSurrogates && in[i+2]|0x20 == 'd':
			copy(in[i:], `\ufffd`)
		}
		i, saved = i+n, saved+n-utf8.RuneLen(r)
	}
}

// cutEscape completes the escape that earlier input ended in, and returns it decoded.
func (l *lexer) cutEscape(in []byte, i int) (token, Text, int) {
	held := int(l.cutLen)
	have := held + copy(l.cut[held:], in[i:])
	r, n := readEscape(l.cut[:have])
	switch n {
	case escapeInvalid:
		return l.fail(ErrMalformed)
	case escapeCut:
		l.cutLen = uint8(have)
		return tokenNone, nil, len(in)
	}
	// After a lone surrogate, the start of the next escape may be held already.
	l.cutLen = uint8(copy(l.cut[:], l.cut[min(n, held):held]))
	text := utf8.AppendRune(l.cutRune[:0], r)
	return l.piece(len(text), 0), text, i + max(n-held, 0)
}

// piece accounts for a piece of n bytes, supposing that more follow.
func (l *lexer) piece(n, saved int) token {
	l.more, l.escaped, l.before = true, saved > 0, l.size
	l.size += int64(n - saved)
	if l.state == inKey {
		return tokenKey
	}
	return tokenString
}

func (l *lexer) literal(in []byte, i int) (token, Text, int) {
	n := min(len(l.rest), len(in)-i)
	if string(in[i:i+n]) != l.rest[:n] {
		return l.fail(ErrMalformed)
	}
	if l.rest = l.rest[n:]; l.rest != "" {
		return tokenNone, nil, len(in)
	}
	tok := tokenBool
	if l.state == inNull {
		tok = tokenNull
	}
	l.state = wantCommaOrClose
	return tok, nil, i + n
}

func (l *lexer) numeral(in []byte, start int) (token, Text, int) {
	i := start
	for ; i < len(in); i++ {
		next := l.number.after(in[i])
		if next == numberOver {
			break
		}
		l.number = next
	}
	l.piece(i-start, 0)
	if i < len(in) {
		if !l.number.complete() {
			return l.fail(ErrMalformed)
		}
		l.more, l.state = false, wantCommaOrClose
	}
	return tokenNumber, in[start:i], i
}

func (l *lexer) unexpected(state lexState) (token, Text, int) {
	if state == wantObject {
		return l.fail(ErrNotObject)
	}
	return l.fail(ErrMalformed)
}

func (l *lexer) fail(err error) (token, Text, int) {
	l.err = err
	return tokenError, nil, 0
}

// appendPiece appends the latest piece, decoded.
func (l *lexer) appendPiece(dst []byte, piece Text) []byte {
	if l.escaped {
		return piece.AppendDecoded(dst)
	}
	return append(dst, piece...)
}

// overlong stands for text past maxShort. It is no key, name, id or number.
var overlong = []byte("?")

// short must be given every piece of a token. With the last one it returns the token, decoded.
func (l *lexer) short(piece Text) []byte {
	if l.before == 0 && !l.more && !l.escaped {
		return piece
	}
	return l.gather(piece)
}

func (l *lexer) gather(piece Text) []byte {
	if l.size > maxShort {
		return overlong
	}
	return l.appendPiece(l.shortText[:l.before], piece)
}
