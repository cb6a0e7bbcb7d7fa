package files

import (
	"context"
	"io"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// OpenBody reads a whole body, for another relay. It fails with store.ErrNotFound if that is gone.
func (f *Files) OpenBody(ctx context.Context, body store.BodyID, size int64) (io.ReadCloser, error) {
	content, err := f.opts.Blobs.Open(ctx, body, 0, size)
	return content, f.explain("reading a file", err)
}

// Receive stores a body that is decoded already, as Upload.Keep does. It asks open for the bytes
// once there is room for them.
func (f *Files) Receive(ctx context.Context, payer proto.ID, size, allowance int64, open func() io.Reader, claim func(store.BodyID) error) error {
	u := &Upload{files: f, size: size, spool: spool{files: f}, share: share{payer: payer}}
	defer u.Close()
	if err := f.room.grow(&u.share, size); err != nil {
		return err
	}
	err := readPieces(open(), size, func(piece []byte) {
		if u.refusal == nil {
			u.refuseOnDiskError(u.spool.write(piece))
		}
	})
	if err != nil {
		return err
	}
	return u.Keep(ctx, allowance, func(body store.BodyID) error {
		u.Close() // the spool has done its work, and claim may take long
		return claim(body)
	})
}
