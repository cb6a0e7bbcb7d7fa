package files

import (
	"io"
	"sync"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
)

const (
	// maxLent bounds the memory that lets posts go faster. Posts that find it taken use the spool
	// and small reads, so slow ones that hold it stop nobody.
	maxLent = 4 << 20

	shortRead, longRead = 32 << 10, 256 << 10
)

var shortReads = sync.Pool{New: func() any { return new([shortRead]byte) }}

// ReadPost scans the body of a REST post, whose length is negative if it is not known. The error is
// body's own; all others come from End.
//
// If only the body will tell whether its sender has Plus, presume so and call SetPlus later.
func (f *Files) ReadPost(payer proto.ID, plus bool, body io.Reader, length int64) (*Upload, error) {
	u := f.newUpload(payer, plus)
	u.share.isPost = true
	if length >= 0 && length < proto.MinFile {
		u.text = u.borrow(int(length))
	}
	if u.inMemory = u.text != nil; u.inMemory {
		u.scanner.BeginPost((*textSink)(u))
	} else {
		u.scanner.BeginPost((*bodySink)(u))
	}
	if err := u.readFrom(body); err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

func (u *Upload) readFrom(body io.Reader) error {
	if !u.inMemory {
		if long := u.borrow(longRead); long != nil {
			defer u.files.opts.Budget.Return(long)
			_, err := io.CopyBuffer(u, body, long.Bytes[:longRead])
			return err
		}
	}
	short := shortReads.Get().(*[shortRead]byte)
	defer shortReads.Put(short)
	_, err := io.CopyBuffer(u, body, short[:])
	return err
}

// borrow returns nil if there is no memory to lend. What it lends counts until Close.
func (u *Upload) borrow(n int) *loop.Buffer {
	f := u.files
	if _, size := loop.SizeClass(n); size > loop.Allowance {
		if f.lent.Add(int64(size)) > maxLent || f.opts.Budget.Spent() {
			f.lent.Add(-int64(size))
			return nil
		}
		u.lent += int64(size)
	}
	return f.opts.Budget.Borrow(n)
}

// textSink is an Upload that is too short to be a file, and stays in memory, as its scanner sees it.
type textSink Upload

// Write needs no more room than the post's length, since AppendText gives the shortest spelling.
func (t *textSink) Write(decoded []byte) (int, error) {
	t.size += int64(len(decoded))
	t.text.Bytes = proto.AppendText(t.text.Bytes, decoded)
	return len(decoded), nil
}

// SetPlus corrects what ReadPost was told, and fails if the body needs what the sender lacks.
func (u *Upload) SetPlus(plus bool) error {
	u.plus = plus
	return u.sizeRefusal()
}
