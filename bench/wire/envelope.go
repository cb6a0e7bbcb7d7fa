package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"
)

const (
	// StampMark precedes the stamp, and occurs nowhere else in an envelope.
	StampMark = '@'
	// StampSize is the length of a spelled Stamp.
	StampSize = 32
	// MinEnvelope is the size of an envelope with no ciphertext.
	MinEnvelope = len(opening) + len(middle) + StampSize + len(closing)

	opening = `{"t":"text","d":"`
	middle  = `","offset":4096,"id":"` + string(StampMark)
	closing = `"}`
)

// Stamp makes each message recognisable. It travels as the envelope's id.
type Stamp struct {
	Sender, Number uint32
	Sent           time.Duration // on the load's own clock
}

// Put spells the stamp into the first StampSize bytes of dst.
func (s Stamp) Put(dst []byte) {
	var raw [StampSize / 2]byte
	binary.BigEndian.PutUint32(raw[0:], s.Sender)
	binary.BigEndian.PutUint32(raw[4:], s.Number)
	binary.BigEndian.PutUint64(raw[8:], uint64(s.Sent))
	hex.Encode(dst, raw[:])
}

// Envelope returns size bytes, at least MinEnvelope, in the app's shape and with a zero stamp. The
// ciphertext is base64, or with escapes nothing but JSON escapes.
func Envelope(size int, escapes bool) []byte {
	room := size - MinEnvelope
	var filling []byte
	if escapes {
		filling = append(bytes.Repeat([]byte(`\"\n\\`), room/6), "AAAAA"[:room%6]...)
	} else {
		random := make([]byte, room*3/4+1)
		_, _ = rand.NewChaCha8([32]byte{}).Read(random) // never fails
		filling = base64.StdEncoding.AppendEncode(nil, random)[:room]
	}
	return bytes.Join([][]byte{[]byte(opening), filling, []byte(middle), bytes.Repeat([]byte("0"), StampSize), []byte(closing)}, nil)
}

// Pattern is an envelope as a protocol spells it, around its stamp.
type Pattern struct{ Before, After []byte }

// PatternOf splits a spelled envelope at its stamp.
func PatternOf(spelled []byte) Pattern {
	at := bytes.IndexByte(spelled, StampMark) + 1
	return Pattern{spelled[:at], spelled[at+StampSize:]}
}

// Find returns the stamp of the envelope within message, if every other byte of it is intact.
func (p Pattern) Find(message []byte) (Stamp, bool) {
	at := bytes.LastIndexByte(message, StampMark) + 1
	if len(message) < at+StampSize || !bytes.HasSuffix(message[:at], p.Before) || !bytes.HasPrefix(message[at+StampSize:], p.After) {
		return Stamp{}, false
	}
	var raw [StampSize / 2]byte
	_, err := hex.Decode(raw[:], message[at:at+StampSize])
	return Stamp{
		Sender: binary.BigEndian.Uint32(raw[0:]),
		Number: binary.BigEndian.Uint32(raw[4:]),
		Sent:   time.Duration(binary.BigEndian.Uint64(raw[8:])),
	}, err == nil
}
