package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"wiltkey-relay/loop"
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
	length, err := TextLength(body, claim.Size)
	if _ = body.Close(); err != nil {
		return nil, err
	}
	if body, err = f.opts.Blobs.Open(f.ctx, claim.Body, 0, claim.Size); err != nil {
		return nil, err
	}
	head := proto.AppendNewMessageHead(nil, claim.Sender, claim.ContentType, claim.MessageID.String())
	// The escaper's reads get ever shorter as it fills a buffer.
	envelope := &escaper{source: bufio.NewReaderSize(body, loop.Allowance), unread: claim.Size}
	text := io.MultiReader(bytes.NewReader(head), envelope, strings.NewReader(proto.NewMessageTail))
	return &Inline{
		Seq:    claim.Seq,
		Length: int64(len(head)) + length + int64(len(proto.NewMessageTail)),
		ReadCloser: struct {
			io.Reader
			io.Closer
		}{text, body},
	}, nil
}
