package stories

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	maxFeedStories = 500
	maxFeedBytes   = 64 << 20
	maxShortFeed   = 64 << 10

	feedHead, feedTail = `{"type":"STORIES_FEED","stories":[`, `]}`
	entryHead          = `{"id":"%s","sender_id":"%s","story_type":"%s","created_at":"%s","expires_at":"%s","bytes_used":%d,`
	entryTail          = `"}`
	// entryFrame is no less than an entry and its comma take beside type, meta and ciphertext.
	entryFrame = 272
	// bodyPiece is how much of a body is read at a time.
	bodyPiece = 16 << 10
	// maxBatch bounds the entries that are read from the store together, unless one alone is longer.
	maxBatch = 32 << 10
)

var errManyContacts = fmt.Errorf("a feed may be for at most %d contacts", proto.MaxContacts)

// Feed is the text of a STORIES_FEED, exactly Length bytes long. It reads a few stories when it gets
// to them, and makes up with white space for those that are gone by then. It serves one goroutine at
// a time, and must be closed.
type Feed struct {
	Length int64

	ctx    context.Context
	opts   *Options
	labels []store.StoryLabel // still to be read, newest first
	batch  []store.Story      // read, and next to come

	room    int64  // before feedTail
	pending []byte // made, and not yet read
	buffer  []byte // behind pending
	entries int
	ended   bool

	body   io.ReadCloser // of the entry under way, or nil
	unread int64
	piece  []byte
}

// Feed starts on the stories of a user and their contacts, whose slice it takes over. ctx must
// last until the feed is closed.
func (s *Stories) Feed(ctx context.Context, user proto.ID, contacts []proto.ID) (*Feed, error) {
	if len(contacts) > proto.MaxContacts {
		return nil, errManyContacts
	}
	if s.tooSoon(ctx, "feeds:"+user.String()) {
		return nil, ErrTooSoon
	}
	contacts = append(contacts, user)
	slices.SortFunc(contacts, func(a, b proto.ID) int { return bytes.Compare(a[:], b[:]) })
	labels, err := s.opts.Store.NewestStories(ctx, slices.Compact(contacts), maxFeedStories)
	if err != nil {
		return nil, err
	}
	f := &Feed{ctx: ctx, opts: &s.opts, pending: []byte(feedHead)}
	var used int64
	for i, label := range labels {
		if used += label.BytesUsed; used > maxFeedBytes {
			break
		}
		f.labels, f.room = labels[:i+1], f.room+entryFrame+label.Length
	}
	f.Length = int64(len(feedHead)) + f.room + int64(len(feedTail))
	return f, nil
}

// Long tells that the feed is to be streamed, not read whole.
func (f *Feed) Long() bool { return f.Length > maxShortFeed }

func (f *Feed) Read(p []byte) (int, error) {
	for len(f.pending) == 0 {
		if f.ended {
			return 0, io.EOF
		}
		next, err := f.appendNext(f.buffer[:0])
		if err != nil {
			return 0, err
		}
		if f.room -= int64(len(next)); f.room < 0 && !f.ended {
			return 0, store.ErrDamaged // a story is longer than its label says
		}
		f.buffer, f.pending = next, next
	}
	n := copy(p, f.pending)
	f.pending = f.pending[n:]
	return n, nil
}

func (f *Feed) appendNext(dst []byte) ([]byte, error) {
	switch {
	case f.body != nil:
		return f.appendPiece(dst)
	case len(f.batch) > 0:
		s := f.batch[0]
		f.batch[0], f.batch = store.Story{}, f.batch[1:]
		return f.appendEntry(dst, &s)
	case len(f.labels) > 0:
		return dst, f.readBatch()
	case f.room > 0:
		for range min(f.room, bodyPiece) {
			dst = append(dst, ' ')
		}
		return dst, nil
	}
	f.ended = true
	return append(dst, feedTail...), nil
}

func (f *Feed) readBatch() (err error) {
	var ids []uuid.UUID
	var length int64
	for _, label := range slices.Backward(f.labels) {
		if length += entryFrame + label.Length; length > maxBatch && len(ids) > 0 {
			break
		}
		ids = append(ids, label.ID)
	}
	f.labels = f.labels[:len(f.labels)-len(ids)]
	f.batch, err = f.opts.Store.ReadStories(f.ctx, ids)
	return f.unlessSkippable(err)
}

// unlessSkippable drops an error that only costs the feed some stories. A stream can only fail by
// ending its socket, which would let a broken disk or bucket stop all chat.
func (f *Feed) unlessSkippable(err error) error {
	if errors.Is(err, store.ErrNotFound) || f.Long() {
		return nil
	}
	return err
}

// appendEntry appends a story, up to its ciphertext if that is a body.
func (f *Feed) appendEntry(dst []byte, s *store.Story) ([]byte, error) {
	if s.Body != uuid.Nil {
		body, err := f.opts.Blobs.Open(f.ctx, s.Body, 0, s.Size)
		if err != nil {
			return dst, f.unlessSkippable(err)
		}
		f.body, f.unread = body, s.Size
	}
	if f.entries++; f.entries > 1 {
		dst = append(dst, ',')
	}
	dst = fmt.Appendf(dst, entryHead, s.ID, s.Author, s.Type, Timestamp(s.Created), Timestamp(s.Expires), s.BytesUsed)
	if len(s.Meta) > 0 {
		dst = fmt.Appendf(dst, `"media_meta":"%s",`, s.Meta)
	}
	dst = append(dst, `"ciphertext_b64":"`...)
	if f.body == nil {
		dst = append(append(dst, s.Text...), entryTail...)
	}
	return dst, nil
}

func (f *Feed) appendPiece(dst []byte) ([]byte, error) {
	if f.piece == nil {
		f.piece = make([]byte, bodyPiece)
	}
	piece := f.piece[:min(f.unread, bodyPiece)]
	if _, err := io.ReadFull(f.body, piece); err != nil {
		return nil, store.ErrUnavailable
	}
	dst = proto.AppendText(dst, piece)
	if f.unread -= int64(len(piece)); f.unread == 0 {
		_ = f.Close()
		dst = append(dst, entryTail...)
	}
	return dst, nil
}

// Close frees the body that is being read, if any.
func (f *Feed) Close() error {
	body := f.body
	if body == nil {
		return nil
	}
	f.body = nil
	return body.Close()
}
