package files

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/google/uuid"

	"wiltkey-relay/store"
)

const maxDownloadsPerOffer = 4

// ErrTooManyDownloads refuses a download until one of the others has ended.
var ErrTooManyDownloads = fmt.Errorf("this file is being downloaded %d times already", maxDownloadsPerOffer)

// Download is one reading of a claimed file. It serves one goroutine at a time, and must be closed.
type Download struct {
	Size int64
	// MessageID names the claim, whose bytes never change.
	MessageID uuid.UUID

	files *Files // nil once closed
	body  store.BodyID
	open  io.Closer
}

// Download starts on the file of a redeemed ticket. It fails with store.ErrNotFound if the claim is
// gone, and deletes nothing.
func (f *Files) Download(ctx context.Context, ticket Ticket) (*Download, error) {
	if !f.downloads.enter(ticket.MessageID) {
		return nil, ErrTooManyDownloads
	}
	claim, err := f.opts.Claims.Claim(ctx, ticket.User, ticket.MessageID)
	if err != nil {
		f.downloads.leave(ticket.MessageID)
		return nil, err
	}
	return &Download{Size: claim.Size, MessageID: ticket.MessageID, files: f, body: claim.Body}, nil
}

// Open may be called once. It returns length bytes from offset, in the shape that sendfile needs.
func (d *Download) Open(ctx context.Context, offset, length int64) (*io.LimitedReader, error) {
	body, err := d.files.opts.Blobs.Open(ctx, d.body, offset, length)
	if err != nil {
		return nil, d.files.explain("reading a file", err)
	}
	d.open = body
	return &io.LimitedReader{R: body, N: length}, nil
}

// Close may be called more than once.
func (d *Download) Close() {
	if d.files == nil {
		return
	}
	if d.open != nil {
		_ = d.open.Close()
	}
	d.files.downloads.leave(d.MessageID)
	d.files = nil
}

// downloadCounts is the downloads under way on this node. It is safe for concurrent use.
type downloadCounts struct {
	mu      sync.Mutex
	byOffer map[uuid.UUID]int
	all     int
}

func (c *downloadCounts) enter(offer uuid.UUID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byOffer[offer] >= maxDownloadsPerOffer {
		return false
	}
	c.byOffer[offer]++
	c.all++
	return true
}

func (c *downloadCounts) leave(offer uuid.UUID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all--
	if c.byOffer[offer]--; c.byOffer[offer] == 0 {
		delete(c.byOffer, offer)
	}
}

func (c *downloadCounts) total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all
}
