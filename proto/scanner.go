package proto

import (
	"io"
	"strconv"
	"sync"

	"wiltkey-relay/frame/utf8stream"
)

const (
	// maxStep is how much of a chunk is lexed at once, which bounds the buffer that decodes it.
	maxStep = 64 << 10
	// maxHeld is the most text that a valid message needs held: its other fields, and a body that
	// is still small enough to be one of them.
	maxHeld = 2 * MaxOtherFields
	// maxIDs is more than fit in MaxOtherFields.
	maxIDs = MaxOtherFields / (2 * len(ID{}))
	// maxIdleBuffer is the largest buffer that Begin takes over from an earlier message.
	maxIdleBuffer = 4 << 10
)

// decodeBuffers are borrowed for one write to a sink, so a scanner in mid-body holds none.
var decodeBuffers = sync.Pool{New: func() any { return new([maxStep]byte) }}

// Scanner reads client messages, whole with Scan or in chunks with Begin, Write and End. It serves
// one goroutine at a time. The zero value is ready, and it can be reused.
//
// Because the type may come last, the scanner notes every field that any type knows, and judges at
// the end those that the message's own type knows. MaxOtherFields is measured on the message without
// white space and with its escapes decoded, so that no spelling changes the result.
type Scanner struct {
	lex lexer
	progress

	sink io.Writer // nil during Scan
	held []byte    // decoded fields, when the input does not last
	ids  []ID      // recipients and contacts

	// By field, and only meaningful for those seen.
	spans     [fieldCount]span // in the input of Scan, in held, or in ids
	bodySizes [fieldCiphertext + 1]int64

	msg      Message
	shortcut shortcut
}

// progress is the part of a Scanner that starts at zero with each message.
type progress struct {
	seen, repeated, invalid fieldSet
	foreign                 fieldSet // the fields that cannot be the message's own

	field     field // whose value comes next
	inValue   bool  // some of that value has been read
	container field // the list or voucher that is open
	streamed  field // the body that goes to the sink
	size      int64 // of the message so far, spelled compactly

	checkUTF8 bool
	utf8      utf8stream.Validator
	err       error
}

type span struct{ start, end int32 }

// Scan reads a complete message, which must be valid UTF-8. It copies nothing and may rewrite
// whole, into which the result points. Along with an error it returns the message if its Type is
// known, and nil otherwise.
func (s *Scanner) Scan(whole []byte) (*Message, error) {
	if len(whole) > MaxWireMessage {
		return nil, ErrTooLong
	}
	if s.shortcut.read(&s.lex, whole) {
		return &s.shortcut.msg, nil
	}
	s.reset(nil)
	s.scan(whole)
	return s.finish(whole)
}

// Begin starts a message that Write delivers in chunks, as valid UTF-8 cut at any byte. The body
// goes to sink, decoded; the sink must neither keep nor change what it is given.
//
// A body that precedes the type is held back until it is too large to be a stray field of another
// type, or until End. So for every valid message of a known type, the sink gets that type's body
// and nothing else. After an error or an Unknown message, discard what it got.
func (s *Scanner) Begin(sink io.Writer) {
	if cap(s.held) > maxIdleBuffer {
		s.held = nil
	}
	if sink == nil {
		sink = io.Discard
	}
	s.reset(sink)
}

// BeginPost is Begin for the body of a REST post, whose UTF-8 it also checks.
func (s *Scanner) BeginPost(sink io.Writer) {
	s.Begin(sink)
	s.setType(QueuePost)
	s.checkUTF8 = true
}

// Write scans the next chunk, which it neither keeps nor changes. It fails on bad syntax, or with
// the sink's error, and then keeps failing. Faults of fields are left to End.
func (s *Scanner) Write(chunk []byte) (int, error) {
	n := 0
	for n < len(chunk) && s.err == nil {
		step := chunk[n:min(n+maxStep, len(chunk))]
		if s.checkUTF8 && !s.utf8.Accept(step) {
			s.err = ErrBadUTF8
		} else if s.scan(step); s.err == nil {
			n += len(step)
		}
	}
	return n, s.err
}

// End finishes the message. Its results are those of Scan, except that Body is nil.
func (s *Scanner) End() (*Message, error) {
	msg, err := s.finish(s.held)
	if body := s.msg.Body; err == nil && len(body) > 0 {
		_, err = s.sink.Write(body)
	}
	s.msg.Body, s.sink, s.err = nil, io.Discard, err
	return msg, err
}

// Type returns the type of the message under way, or Unknown while it has not been read.
func (s *Scanner) Type() Type { return s.msg.Type }

// Retained returns the size of the scanner's buffers in bytes, which stays under 256 KB.
func (s *Scanner) Retained() int { return cap(s.held) + cap(s.ids)*len(ID{}) }

func (s *Scanner) reset(sink io.Writer) {
	s.lex.reset(sink == nil)
	s.progress, s.msg = progress{foreign: postFields}, Message{}
	s.sink, s.held, s.ids = sink, s.held[:0], s.ids[:0]
}

func (s *Scanner) setType(t Type) {
	s.msg.Type, s.foreign = t, ^schemas[t].known
}

// punctuation is what a token adds to a compact spelling beside its own text: quotes or brackets,
// and a colon or comma.
var punctuation = [...]int64{tokenKey: 3, tokenString: 3, tokenNumber: 1, tokenNull: 1, tokenBool: 1}

func (s *Scanner) scan(in []byte) {
	l := &s.lex
	for i := 0; i < len(in) && s.err == nil; {
		depth := l.depth // of the container that the token lies in
		tok, piece, next := l.next(in, i)
		i = next
		switch tok {
		case tokenNone:
			return
		case tokenError:
			s.err = l.err
			return
		case tokenClose:
			if depth == 2 {
				s.container = noField
			}
			continue
		case tokenObject, tokenArray:
			s.size += 2
		default:
			if !l.more {
				s.size += l.size + punctuation[tok]
			}
		}

		switch {
		case tok == tokenKey:
			if key := l.short(piece); !l.more {
				s.key(key, depth)
			}
		case s.field != noField:
			s.value(tok, piece, i)
		case depth == 2 && fields[s.container].shape == shapeList:
			s.entry(tok, piece)
		}
	}
}

func (s *Scanner) key(key []byte, depth uint8) {
	f := noField
	if depth == 1 {
		f = fieldNamed(key)
	} else if depth == 2 && s.container == fieldVoucher {
		f = voucherFields[string(key)]
	}
	if s.foreign.has(f) {
		f = noField
	}
	s.field, s.inValue = f, false
}

// value takes a piece of the value of s.field. next is the index that follows it in the input.
func (s *Scanner) value(tok token, piece Text, next int) {
	f, l := s.field, &s.lex
	shape := fields[f].shape
	if !l.more {
		s.field = noField
	}
	if !s.inValue {
		if !s.admit(f, tok) {
			s.field = noField
			return
		}
		s.inValue = true
		s.spans[f] = span{int32(len(s.held)), int32(len(s.held))}
	}

	switch shape {
	case shapeList, shapeObject:
		s.container = f
		if f == fieldRecipients || f == fieldContacts {
			s.spans[f] = span{int32(len(s.ids)), int32(len(s.ids))}
		}
	case shapeTypeName, shapeID, shapeInteger:
		if text := l.short(piece); !l.more && !s.parse(f, text) {
			s.invalid.add(f)
		}
	default:
		if shape == shapeBody {
			s.bodySizes[f] = l.size
		} else if shape == shapeLabel && l.size > MaxLabel {
			s.invalid.add(f)
		}
		if s.sink != nil {
			s.copyPiece(f, piece)
			return
		}
		start := next - len(`"`) - len(piece)
		if l.escaped && shape != shapeBody {
			piece = piece.AppendDecoded(piece[:0])
		}
		s.spans[f] = span{int32(start), int32(start + len(piece))}
	}
}

// admit tells whether a value that starts with tok is the one to keep for f.
func (s *Scanner) admit(f field, tok token) bool {
	switch {
	case tok == tokenNull:
		return false
	case s.seen.has(f):
		s.repeated.add(f)
		return false
	}
	s.seen.add(f)
	if tok != shapes[fields[f].shape].token {
		s.invalid.add(f)
		return false
	}
	return true
}

// parse reads a value that is not kept as text.
func (s *Scanner) parse(f field, text []byte) (ok bool) {
	switch f {
	case fieldType:
		s.setType(typeNamed(text))
		return true
	case fieldRecipient:
		s.msg.Recipient, ok = ParseID(text)
		return ok
	}
	value, err := strconv.ParseInt(string(text), 10, 64)
	number := Number{Value: value, Given: true}
	switch f {
	case fieldPowNonce, fieldNonce:
		s.msg.Nonce = number
	case fieldAnswer:
		s.msg.Answer = number
	case fieldVoucherExpiry:
		s.msg.Voucher.Expiry = number
	}
	return err == nil
}

// entry takes a piece of an element of the open list.
func (s *Scanner) entry(tok token, piece Text) {
	list := s.container
	if tok != tokenString {
		if tok != tokenNull {
			s.invalid.add(list)
		}
		return
	}
	text := s.lex.short(piece)
	if s.lex.more || len(text) == 0 {
		return
	}
	if list == fieldClientCaps {
		s.msg.SolvesPuzzles = s.msg.SolvesPuzzles || string(text) == PuzzleCapability
	} else if id, ok := ParseID(text); ok && len(s.ids) < maxIDs {
		s.ids = append(s.ids, id)
		s.spans[list].end++
	}
}

// copyPiece passes a piece of a string to the sink, or holds it.
func (s *Scanner) copyPiece(f field, piece Text) {
	l, at := &s.lex, &s.spans[f]
	if fields[f].shape == shapeBody && s.streamed == noField && (s.msg.Type != Unknown || l.size > MaxOtherFields) {
		s.streamed = f
		s.emit(s.held[at.start:])
		s.held, at.end = s.held[:at.start], at.start
	}
	switch {
	case f != s.streamed:
		// What is dropped here belongs to a message that ends in ErrFieldsTooLong.
		if len(s.held)+int(l.size-l.before) <= maxHeld {
			s.held = l.appendPiece(s.held, piece)
			at.end = int32(len(s.held))
		}
	case l.escaped:
		buffer := decodeBuffers.Get().(*[maxStep]byte)
		s.emit(piece.AppendDecoded(buffer[:0]))
		decodeBuffers.Put(buffer)
	default:
		s.emit(piece)
	}
}

func (s *Scanner) emit(decoded []byte) {
	if len(decoded) > 0 && s.err == nil {
		_, s.err = s.sink.Write(decoded)
	}
}

// finish judges the message and fills it in. texts is what the spans of strings point into.
func (s *Scanner) finish(texts []byte) (*Message, error) {
	msg := &s.msg
	err := s.judge()
	if err == nil {
		s.fill(texts)
		if msg.Type != Unknown && s.size-msg.BodySize > MaxOtherFields {
			err = ErrFieldsTooLong
		}
	}
	if err != nil && msg.Type == Unknown {
		return nil, err
	}
	return msg, err
}

func (s *Scanner) judge() error {
	schema := &schemas[s.msg.Type]
	repeated, invalid, missing := s.repeated&schema.known, s.invalid&schema.known, schema.required&^s.seen
	switch {
	case s.err != nil:
		return s.err
	case !s.lex.done():
		return ErrMalformed
	case !s.utf8.Complete():
		return ErrBadUTF8
	case repeated != 0:
		return fieldErrors[repeated.first()].repeated
	case invalid != 0:
		return fieldErrors[invalid.first()].invalid
	case missing != 0:
		return fieldErrors[missing.first()].missing
	}
	return nil
}

// fill sets the fields of the message's type that parse has not set already.
func (s *Scanner) fill(texts []byte) {
	msg := &s.msg
	for left := s.seen & schemas[msg.Type].known &^ (1<<fieldType | 1<<fieldRecipient); left != 0; left &= left - 1 {
		f := left.first()
		at := s.spans[f]
		switch f {
		case fieldEnvelope, fieldNukeEnvelope, fieldCiphertext:
			msg.Body, msg.BodySize = texts[at.start:at.end:at.end], s.bodySizes[f]
		case fieldRecipients, fieldContacts:
			msg.IDs = s.ids[at.start:at.end:at.end]
		case fieldVoucher:
			msg.Voucher.Given = true
		default:
			if text := msg.textOf(f); text != nil {
				*text = texts[at.start:at.end:at.end]
			}
		}
	}
}

// textOf returns where the decoded string of f belongs, or nil if f is no such field.
func (m *Message) textOf(f field) *[]byte {
	switch f {
	case fieldContentType:
		return &m.ContentType
	case fieldStatus:
		return &m.Status
	case fieldPubkey:
		return &m.Pubkey
	case fieldSignature:
		return &m.Signature
	case fieldDeviceToken:
		return &m.DeviceToken
	case fieldChallengeID:
		return &m.ChallengeID
	case fieldMessageID:
		return &m.MessageID
	case fieldStoryID:
		return &m.StoryID
	case fieldStoryType:
		return &m.StoryType
	case fieldMediaMeta:
		return &m.MediaMeta
	case fieldEmoji:
		return &m.Emoji
	case fieldChallenge:
		return &m.Challenge
	case fieldVoucherKey:
		return &m.Voucher.RecipientPublicKey
	case fieldVoucherSender:
		return &m.Voucher.SenderKeyHash
	case fieldVoucherSignature:
		return &m.Voucher.Signature
	}
	return nil
}
