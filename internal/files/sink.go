package files

import (
	"bufio"
	"sync"

	"wiltkey-relay/proto"
)

// gatherers join the scanner's pieces of one long chunk, since a disk takes a few long writes for
// less than many short ones.
var gatherers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, longRead) }}

// scan returns once the chunk's part of the body is in the spool.
func (u *Upload) scan(chunk []byte) error {
	if len(chunk) > pieceSize {
		u.gatherer = gatherers.Get().(*bufio.Writer)
		u.gatherer.Reset((*spoolSink)(u))
		defer func() {
			_ = u.gatherer.Flush() // a spoolSink never fails
			u.gatherer.Reset(nil)
			gatherers.Put(u.gatherer)
			u.gatherer = nil
		}()
	}
	_, err := u.scanner.Write(chunk)
	return err
}

// bodySink is an Upload as its scanner sees it.
type bodySink Upload

func (b *bodySink) Write(decoded []byte) (int, error) {
	if b.gatherer != nil {
		return b.gatherer.Write(decoded)
	}
	return (*spoolSink)(b).Write(decoded)
}

// spoolSink is an Upload that takes the next piece of its body, or notes why it cannot.
type spoolSink Upload

func (s *spoolSink) Write(decoded []byte) (int, error) {
	u := (*Upload)(s)
	u.size += int64(len(decoded))
	if u.refusal == nil {
		u.refuse(u.sizeRefusal())
	}
	if u.refusal == nil {
		u.refuse(u.files.room.grow(&u.share, u.size))
	}
	if u.refusal == nil {
		u.refuseOnDiskError(u.append(decoded))
	}
	return len(decoded), nil
}

// append starts on the meta only once the body is a file, so that smaller ones hold no memory for it.
func (u *Upload) append(decoded []byte) error {
	if u.share.isFile && u.meta == nil {
		u.meta = new(proto.Meta)
		if err := u.spool.replay(func(piece []byte) { _, _ = u.meta.Write(piece) }); err != nil {
			return err
		}
	}
	if u.meta != nil {
		_, _ = u.meta.Write(decoded)
	}
	return u.spool.write(decoded)
}
