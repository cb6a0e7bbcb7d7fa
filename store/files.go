package store

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
)

// ErrNotFound reports something that was never there, has expired, or is someone else's.
var ErrNotFound = errors.New("not found")

// ErrFilesFull refuses a file whose payer has too many bytes of files waiting.
var ErrFilesFull = errors.New("too many of your files are waiting")

// Reservation announces a file body before it is written.
type Reservation struct {
	Body  BodyID
	Payer proto.ID
	Size  int64
	// Allowance is how many bytes of files the payer may have waiting.
	Allowance int64
	// Until is when the reservation lapses if it is never released, as after a crash.
	Until int64
}

// Bodies accounts for file bodies. A body is reserved, written to Blobs, claimed by Offer and
// Inline letters, and released. Once nothing reserves or claims it, it is deleted from Blobs and
// then forgotten. In that order a crash leaves no claim without a body, and no body unaccounted.
type Bodies interface {
	// Reserve fails with ErrFilesFull or ErrStorageFull if the body does not fit.
	Reserve(ctx context.Context, r Reservation) error
	Release(ctx context.Context, body BodyID) error
	// Unclaimed lists up to limit bodies that can be deleted. None of them can be claimed again.
	Unclaimed(ctx context.Context, limit int) ([]BodyID, error)
	Forget(ctx context.Context, body BodyID) error
	// Known tells whether a body has been reserved and not forgotten.
	Known(ctx context.Context, body BodyID) (bool, error)
}

// Claims reads the Offer and Inline letters of a recipient. Mail.Commit stores and removes them.
type Claims interface {
	// Claim returns an unexpired claim, or ErrNotFound.
	Claim(ctx context.Context, recipient proto.ID, messageID uuid.UUID) (Letter, error)
	// NextInline returns the oldest Inline letter that is due and counts an attempt to deliver it.
	// After every second attempt a letter is not due for an hour. If none is due it fails with
	// ErrNotFound, and retryAt is when one will be, or 0.
	NextInline(ctx context.Context, recipient proto.ID) (letter Letter, retryAt int64, err error)
}

// Vouchers remembers which vouchers are spent.
type Vouchers interface {
	// Spend marks a voucher until it expires, and tells whether it was unspent.
	Spend(ctx context.Context, voucher [32]byte, expires int64) (bool, error)
	// Refund makes the voucher of a refused post usable again.
	Refund(ctx context.Context, voucher [32]byte) error
}

// Blob is a stored body, as Blobs lists it.
type Blob struct {
	Body    BodyID
	Written time.Time
}

// Blobs keeps file bodies.
type Blobs interface {
	// Put durably stores the file at path, and may move it away in doing so.
	Put(ctx context.Context, body BodyID, path string) error
	// Open reads length bytes from offset, or fails with ErrNotFound. A body on local disk is an
	// *os.File placed at offset, so that sendfile can serve it; the caller stops after length bytes.
	Open(ctx context.Context, body BodyID, offset, length int64) (io.ReadCloser, error)
	// Delete succeeds for a body that is not there, too.
	Delete(ctx context.Context, body BodyID) error
	List(ctx context.Context) iter.Seq2[Blob, error]
}
