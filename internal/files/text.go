package files

import (
	"errors"
	"io"
	"sync"

	"wiltkey-relay/proto"
)

const pieceSize = 64 << 10

var pieceBuffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// readPieces passes exactly size bytes to each.
func readPieces(r io.Reader, size int64, each func(piece []byte)) error {
	buffer := pieceBuffers.Get().(*[pieceSize]byte)
	defer pieceBuffers.Put(buffer)
	for size > 0 {
		piece := buffer[:min(size, pieceSize)]
		if err := readFull(r, piece); err != nil {
			return err
		}
		each(piece)
		size -= int64(len(piece))
	}
	return nil
}

// readFull never lets a body that is cut short pass for one that has ended.
func readFull(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// TextLength measures a body of size bytes as the inside of a JSON string.
func TextLength(body io.Reader, size int64) (length int64, err error) {
	scratch := pieceBuffers.Get().(*[pieceSize]byte)
	defer pieceBuffers.Put(scratch)
	text := scratch[:0]
	err = readPieces(body, size, func(piece []byte) {
		text = proto.AppendText(text[:0], piece)
		length += int64(len(text))
	})
	return length, err
}

// maxEscapeLen is the most that one byte becomes in a JSON string.
const maxEscapeLen = len(`\u0000`)

// escaper reads a body as the inside of a JSON string. Between reads it holds one escape at most.
type escaper struct {
	source io.Reader
	unread int64
	rest   []byte
}

func (e *escaper) Read(p []byte) (int, error) {
	if len(e.rest) > 0 || len(p) == 0 {
		n := copy(p, e.rest)
		e.rest = e.rest[n:]
		return n, nil
	}
	if e.unread == 0 {
		return 0, io.EOF
	}
	buffer := pieceBuffers.Get().(*[pieceSize]byte)
	defer pieceBuffers.Put(buffer)
	piece := buffer[:min(int64(max(len(p)/maxEscapeLen, 1)), int64(len(buffer)), e.unread)]
	if err := readFull(e.source, piece); err != nil {
		return 0, err
	}
	e.unread -= int64(len(piece))
	if len(p) >= maxEscapeLen {
		return len(proto.AppendText(p[:0], piece)), nil
	}
	e.rest = proto.AppendText(nil, piece)
	return e.Read(p)
}
