package store

import (
	"encoding/binary"
	"errors"

	"github.com/google/uuid"
)

// ErrDamaged reports stored bytes that are no letter, or one in a format of a later release.
var ErrDamaged = errors.New("a stored letter is damaged or in a newer format")

const letterFormat = 1

// The second byte of a letter holds its Kind, and tells which of the rare fields follow.
const (
	kindMask = 1<<2 - 1
	hasPayer = 1 << (iota + 1)
	hasBody
	hasMessageID
	hasHops
	knownFlags = kindMask | hasPayer | hasBody | hasMessageID | hasHops
)

// AppendLetter appends the stored form of a letter, which marks its own end. It leaves out
// Recipient, which names the queue that holds the letter, and Forced and Elsewhere, which only decide
// whether it is stored.
func AppendLetter(dst []byte, l *Letter) []byte {
	flags := len(dst) + 1
	dst = append(dst, letterFormat, byte(l.Kind))
	dst = binary.BigEndian.AppendUint64(dst, uint64(l.Seq))
	dst = append(dst, l.Sender[:]...)
	optional := func(flag byte, present bool, field []byte) {
		if present {
			dst[flags] |= flag
			dst = append(dst, field...)
		}
	}
	optional(hasPayer, l.Payer != l.Sender, l.Payer[:])
	optional(hasBody, l.Body != uuid.Nil, l.Body[:])
	optional(hasMessageID, l.MessageID != uuid.Nil, l.MessageID[:])
	optional(hasHops, l.Hops != 0, []byte{l.Hops})
	dst = binary.AppendUvarint(dst, uint64(l.Expires))
	dst = binary.AppendUvarint(dst, uint64(l.Size))
	dst = append(binary.AppendUvarint(dst, uint64(len(l.ContentType))), l.ContentType...)
	return append(binary.AppendUvarint(dst, uint64(len(l.Envelope))), l.Envelope...)
}

// ParseLetter reads the letter at the start of data into l, and returns what follows it. The
// letter's slices point into data, and its Recipient is left as it was.
func ParseLetter(data []byte, l *Letter) (rest []byte, err error) {
	const fixed = 2 + 8 + len(l.Sender)
	if len(data) < fixed || data[0] != letterFormat || data[1]&^knownFlags != 0 {
		return nil, ErrDamaged
	}
	flags := data[1]
	*l = Letter{Recipient: l.Recipient, Kind: Kind(flags & kindMask), Seq: Seq(binary.BigEndian.Uint64(data[2:]))}
	copy(l.Sender[:], data[10:])
	l.Payer = l.Sender

	r := fieldReader{rest: data[fixed:]}
	var hops [1]byte
	r.optional(flags&hasPayer, l.Payer[:])
	r.optional(flags&hasBody, l.Body[:])
	r.optional(flags&hasMessageID, l.MessageID[:])
	r.optional(flags&hasHops, hops[:])
	l.Hops = hops[0]
	l.Expires = int64(r.number())
	l.Size = int64(r.number())
	l.ContentType = r.take(r.number())
	l.Envelope = r.take(r.number())
	if r.short {
		return nil, ErrDamaged
	}
	return r.rest, nil
}

// fieldReader reads zeros once its data has run short.
type fieldReader struct {
	rest  []byte
	short bool
}

func (r *fieldReader) take(n uint64) []byte {
	r.short = r.short || n > uint64(len(r.rest))
	if r.short || n == 0 {
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

func (r *fieldReader) optional(flag byte, field []byte) {
	if flag != 0 {
		copy(field, r.take(uint64(len(field))))
	}
}

func (r *fieldReader) number() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.short = true
		return 0
	}
	r.rest = r.rest[n:]
	return value
}
