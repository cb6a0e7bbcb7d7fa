// Package files carries envelopes that are too large for memory, for every entrance.
//
// An Upload scans a message as it arrives (upload.go) and decodes its body into a spool (sink.go,
// spool.go), within the room that all uploads share (room.go); a short REST post stays in memory
// (post.go). The spool becomes a stored body, on which each recipient gets a claim (send.go). A claim
// is served as a download (download.go) or as one long message (inline.go), and a body that has lost
// its last claim is deleted (sweep.go).
package files

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/limiter"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Why an upload is refused, beside the reasons of the scanner, the router and the store. The texts
// are shown to the sender.
var (
	ErrTooBig    = fmt.Errorf("the envelope is over %d MB", proto.MaxFile>>20)
	ErrNeedsPlus = fmt.Errorf("an envelope of %d MB or more needs Plus", proto.MinPlusFile>>20)
	ErrTooMany   = fmt.Errorf("you already have %d uploads under way", maxFilesPerPayer)
	ErrTooFast   = fmt.Errorf("you may send %d files at once, and then one every %v", sendRate.Burst, sendRate.Every)
	ErrBusy      = errors.New("the relay is taking too many uploads")
	ErrSpoolFull = errors.New("the relay has no disk space for this upload")
	ErrTooSlow   = errors.New("the upload came too slowly, and the relay needed its room")
)

// Options configure Files. All are required.
type Options struct {
	// SpoolDir belongs to this process alone. On the file system of Blobs, a body is never copied.
	SpoolDir string
	Bodies   store.Bodies
	Claims   store.Claims
	Offers   store.Offers
	Blobs    store.Blobs
	Router   *router.Router
	Counter  limiter.Counter
	Budget   *loop.Budget
	// TokenKey yields the secret behind download tokens, the same on all nodes. It is asked until
	// it has answered once.
	TokenKey func(context.Context) ([]byte, error)
	Clock    clockwork.Clock
	Log      *slog.Logger
}

// Files is the uploads, claims and downloads of one node. It is safe for concurrent use, and its
// methods may block unless they say otherwise.
type Files struct {
	opts Options
	room room

	sealer    atomic.Pointer[cipher.AEAD]
	downloads downloadCounts

	ctx      context.Context // ends with Close
	stop     context.CancelFunc
	nudged   chan struct{}
	sweepers sync.WaitGroup

	lent      atomic.Int64 // to posts, of maxLent
	lastSpool atomic.Uint64
	alarm     limiter.Seldom

	stored, storedBytes, refused, deleted, strays atomic.Uint64
}

// New clears the spools of an earlier run, and starts deleting bodies that nothing claims.
func New(opts Options) (*Files, error) {
	if err := prepareSpoolDir(opts.SpoolDir); err != nil {
		return nil, fmt.Errorf("preparing the folder for uploads: %w", err)
	}
	f := &Files{opts: opts, nudged: make(chan struct{}, 1)}
	f.room.byPayer, f.room.clock = make(map[proto.ID]*holding), opts.Clock
	f.room.free = func() int64 { return freeSpace(opts.SpoolDir) }
	f.downloads.byOffer = make(map[uuid.UUID]int)
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.sweepers.Go(f.keepCollecting)
	f.sweepers.Go(f.keepSweeping)
	return f, nil
}

// Close ends the background work.
func (f *Files) Close() {
	f.stop()
	f.sweepers.Wait()
}

// Claim returns a user's own claim on a file, or store.ErrNotFound.
func (f *Files) Claim(ctx context.Context, user proto.ID, messageID []byte) (store.Letter, error) {
	id, err := uuid.ParseBytes(messageID)
	if err != nil {
		return store.Letter{}, store.ErrNotFound
	}
	return f.opts.Claims.Claim(ctx, user, id)
}

// Offers returns a page of the files that wait for a user, as store.Offers does.
func (f *Files) Offers(ctx context.Context, user proto.ID, after store.Seq, maxBytes int) (letters []store.Letter, more bool, err error) {
	return f.opts.Offers.Offers(ctx, user, after, maxBytes)
}

// Stats is a reading for metrics.
type Stats struct {
	// Uploads counts the files on their way in, Downloads those on their way out.
	Uploads, Downloads int
	SpoolBytes         int64

	// Totals since the start. Strays are deleted bodies of which the store knew nothing.
	Stored, StoredBytes, Refused, Deleted, Strays uint64
}

// Stats does not block.
func (f *Files) Stats() Stats {
	uploads, spooled := f.room.usage()
	return Stats{
		Uploads: uploads, Downloads: f.downloads.total(), SpoolBytes: spooled,
		Stored: f.stored.Load(), StoredBytes: f.storedBytes.Load(), Refused: f.refused.Load(),
		Deleted: f.deleted.Load(), Strays: f.strays.Load(),
	}
}

// explain turns a failure of the disk or the bucket into an error that clients may see, and logs
// the cause at most once a minute.
func (f *Files) explain(doing string, err error) error {
	if err == nil || errors.Is(err, store.ErrNotFound) {
		return err
	}
	if !errors.Is(err, context.Canceled) && f.alarm.Due(f.opts.Clock.Now()) {
		f.opts.Log.Error(doing+" failed", "error", err)
	}
	if errors.Is(err, store.ErrStorageFull) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return store.ErrStorageFull
	}
	return store.ErrUnavailable
}
