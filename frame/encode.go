package frame

import (
	"encoding/binary"
	"math"

	"github.com/gobwas/ws"
)

// The encoders append unmasked, unfragmented frames, and allocate nothing when dst has room.

// MaxHeader is the length of the longest header that a server sends.
const MaxHeader = 10

// HeaderLen returns the length of the header for a payload of this length.
func HeaderLen(payloadLen int) int {
	switch {
	case payloadLen <= maxShortLength:
		return 2
	case payloadLen <= math.MaxUint16:
		return 4
	}
	return MaxHeader
}

// AppendTextHeader appends the header of a text message, whose payload the caller adds.
func AppendTextHeader(dst []byte, payloadLen int) []byte {
	return appendHeader(dst, ws.OpText, payloadLen)
}

// AppendText appends a text message.
func AppendText(dst, payload []byte) []byte { return appendFrame(dst, ws.OpText, payload) }

// AppendPing appends a ping. The payload must not pass 125 bytes.
func AppendPing(dst, payload []byte) []byte { return appendFrame(dst, ws.OpPing, payload) }

// AppendPong appends a pong. The payload must not pass 125 bytes.
func AppendPong(dst, payload []byte) []byte { return appendFrame(dst, ws.OpPong, payload) }

// AppendClose appends a close frame, which for NoStatus is empty.
func AppendClose(dst []byte, code Code) []byte {
	if code == NoStatus {
		return appendHeader(dst, ws.OpClose, 0)
	}
	return binary.BigEndian.AppendUint16(appendHeader(dst, ws.OpClose, 2), uint16(code))
}

func appendFrame(dst []byte, op ws.OpCode, payload []byte) []byte {
	return append(appendHeader(dst, op, len(payload)), payload...)
}

func appendHeader(dst []byte, op ws.OpCode, payloadLen int) []byte {
	first := finBit | byte(op)
	switch {
	case payloadLen <= maxShortLength:
		return append(dst, first, byte(payloadLen))
	case payloadLen <= math.MaxUint16:
		return append(dst, first, length16, byte(payloadLen>>8), byte(payloadLen))
	}
	return binary.BigEndian.AppendUint64(append(dst, first, length64), uint64(payloadLen))
}
