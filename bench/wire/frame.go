// Package wire holds the byte formats of the bench: WebSocket frames, stamped envelopes and the
// NATS protocol. It does no I/O, and shares no code with the relay that it checks.
package wire

import (
	"encoding/binary"

	"github.com/gobwas/ws"
)

// Key masks the bench's frames. No byte of it is zero, so a server has to unmask them all.
var Key = [4]byte{0x37, 0xfa, 0x21, 0x3d}

// Frame is one whole WebSocket frame. Its slices point into the parsed bytes.
type Frame struct {
	Op            ws.OpCode
	Size          int // with the header
	mask, payload []byte
}

// CutFrame parses the frame at the front of data, and reports whether all of it is there.
func CutFrame(data []byte) (Frame, bool) {
	if len(data) < 2 {
		return Frame{}, false
	}
	maskAt, length := 2, uint64(data[1]&0x7f)
	switch {
	case length == 126 && len(data) >= 4:
		maskAt, length = 4, uint64(binary.BigEndian.Uint16(data[2:]))
	case length == 127 && len(data) >= 10:
		maskAt, length = 10, binary.BigEndian.Uint64(data[2:])
	case length >= 126:
		return Frame{}, false
	}
	start := maskAt + 4*int(data[1]>>7)
	if len(data) < start || uint64(len(data)-start) < length {
		return Frame{}, false
	}
	end := start + int(length)
	return Frame{ws.OpCode(data[0] & 0x0f), end, data[maskAt:start], data[start:end]}, true
}

// Unmask returns the payload, unmasked in place. Call it once.
func (f Frame) Unmask() []byte {
	if len(f.mask) > 0 {
		ws.Cipher(f.payload, [4]byte(f.mask), 0)
	}
	return f.payload
}

// AppendFrame appends a client's masked frame.
func AppendFrame(dst []byte, op ws.OpCode, payload []byte) []byte {
	return AppendHead(dst, op, payload, 0)
}

// AppendHead appends the start of a client's frame: its header and prefix, with room for a tail of
// tailSize bytes. The mask is turned so that the tail always begins at Key's first byte, which lets
// frames with different prefixes share one masked tail.
func AppendHead(dst []byte, op ws.OpCode, prefix []byte, tailSize int) []byte {
	dst = append(dst, 0x80|byte(op))
	switch size := len(prefix) + tailSize; {
	case size < 126:
		dst = append(dst, 0x80|byte(size))
	case size < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, 0x80|126), uint16(size))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, 0x80|127), uint64(size))
	}
	var mask [4]byte
	for i, b := range Key {
		mask[(len(prefix)+i)%4] = b
	}
	dst = append(append(dst, mask[:]...), prefix...)
	ws.Cipher(dst[len(dst)-len(prefix):], mask, 0)
	return dst
}
