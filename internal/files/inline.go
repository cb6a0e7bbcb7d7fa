package files

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Inline is the JSON text of the NEW_MESSAGE that carries a whole file, exactly Length bytes long.
// It serves one goroutine at a time.
type Inline struct {
	Seq    store.Seq
	Length int64
	io.ReadCloser
}

// NextInline opens a user's oldest inline file that is due, and counts an attempt to deliver it.
// The result outlasts ctx. If none is due it fails with store.ErrNotFound, and retryAt is when one
// will be, or 0.
func (f *Files) NextInline(ctx context.Context, user proto.ID) (in *Inline, retryAt int64, err error) {
	for {
		claim, retryAt, err := f.opts.Claims.NextInline(ctx, user)
		if err != nil {
			return nil, retryAt, err
		}
		// A claim whose body has been lost stops being due after two attempts.
		if in, err = f.openInline(ctx, &claim); !errors.Is(err, store.ErrNotFound) {
			return in, 0, f.explain("reading a file", err)
		}
	}
}

// openInline reads the body twice, since a frame begins with its length.
func (f *Files) openInline(ctx context.Context, claim *store.Letter) (*Inline, error) {
	body, err := f.opts.Blobs.Open(ctx, claim.Body, 0, claim.Size)
	if err != nil {
		return nil, err
	}
	length, err := io.Copy(io.Discard, &escaper{source: body, unread: claim.Size})
	if _ = body.Close(); err != nil {
		return nil, err
	}
	if body, err = f.opts.Blobs.Open(f.ctx, claim.Body, 0, claim.Size); err != nil {
		return nil, err
	}
	head := proto.AppendNewMessageHead(nil, claim.Sender, claim.ContentType, claim.MessageID.String())
	text := io.MultiReader(bytes.NewReader(head), &escaper{source: body, unread: claim.Size}, strings.NewReader(proto.NewMessageTail))
	return &Inline{
		Seq:    claim.Seq,
		Length: int64(len(head)) + length + int64(len(proto.NewMessageTail)),
		ReadCloser: struct {
			io.Reader
			io.Closer
		}{text, body},
	}, nil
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
	buffer := pieceBuffers.Get().(*[64 << 10]byte)
	defer pieceBuffers.Put(buffer)
	piece := buffer[:min(int64(max(len(p)/maxEscapeLen, 1)), int64(len(buffer)), e.unread)]
	if _, err := io.ReadFull(e.source, piece); errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	e.unread -= int64(len(piece))
	if len(p) >= maxEscapeLen {
		return len(proto.AppendText(p[:0], piece)), nil
	}
	e.rest = proto.AppendText(nil, piece)
	return e.Read(p)
}
