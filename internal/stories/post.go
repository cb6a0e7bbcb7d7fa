package stories

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/google/uuid"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	maxMeta = 2 << 10
	// MaxText is the longest ciphertext that is kept in the database. Longer ones are file bodies,
	// so that a feed never holds more than this of any.
	MaxText = 32 << 10
)

var (
	errEmpty    = errors.New("ciphertext_b64 is empty")
	errLongType = fmt.Errorf("story_type may be at most %d bytes", proto.MaxLabel)
	errLongMeta = fmt.Errorf("media_meta may be at most %d KB", maxMeta>>10)
)

// Draft is a story on its way in. It serves one goroutine at a time, and is posted once.
type Draft struct {
	store.Story
	plus bool
}

// NewDraft checks a POST_STORY, and copies all of it but the ciphertext. It does not block.
func NewDraft(author proto.ID, plus bool, m *proto.Message) (*Draft, error) {
	switch {
	case m.BodySize == 0:
		return nil, errEmpty
	case len(m.StoryType) > proto.MaxLabel:
		return nil, errLongType
	case len(m.MediaMeta) > maxMeta:
		return nil, errLongMeta
	}
	return &Draft{plus: plus, Story: store.Story{
		Author: author, Type: proto.AppendText(nil, m.StoryType), Meta: proto.AppendText(nil, m.MediaMeta),
		Size: m.BodySize, BytesUsed: m.BodySize + int64(len(m.MediaMeta)),
	}}, nil
}

// Post stores a draft whose ciphertext is in memory, and gives it its id and times. It returns the
// author's budget, with store.ErrOverBudget too.
func (s *Stories) Post(ctx context.Context, d *Draft, ciphertext proto.Text) (Budget, error) {
	if len(ciphertext) <= MaxText {
		d.Text = ciphertext
		return s.publish(ctx, d)
	}
	// Bodies are made from uploads, and an upload takes a message.
	upload := s.opts.Files.Begin(d.Author, d.plus)
	defer upload.Close()
	for _, piece := range [][]byte{[]byte(`{"type":"POST_STORY","story_type":"-","ciphertext_b64":"`), ciphertext, []byte(`"}`)} {
		_, _ = upload.Write(piece) // End repeats the error
	}
	if _, err := upload.End(); err != nil {
		return Budget{}, err
	}
	return s.PostUpload(ctx, d, upload)
}

// PostUpload is Post for a ciphertext in an upload that has ended well.
func (s *Stories) PostUpload(ctx context.Context, d *Draft, upload *files.Upload) (Budget, error) {
	// This look only saves storing a body in vain. The one that counts is in publish.
	budget, err := s.Budget(ctx, d.Author, d.plus)
	if err != nil {
		return budget, err
	}
	if budget.Used+d.BytesUsed > budget.Max {
		return budget, store.ErrOverBudget
	}
	body, err := upload.Open()
	if err != nil {
		return budget, err
	}
	d.TextLength, err = TextLength(body)
	if _ = body.Close(); err != nil {
		return budget, store.ErrUnavailable
	}
	err = upload.Keep(ctx, upload.Allowance(), func(body store.BodyID) (err error) {
		d.Body = body
		budget, err = s.publish(ctx, d)
		return err
	})
	return budget, err
}

func (s *Stories) publish(ctx context.Context, d *Draft) (Budget, error) {
	now, limit := s.opts.Clock.Now(), maxBytes(d.plus)
	d.ID, d.Created, d.Expires = uuid.New(), now.Unix(), now.Add(Life).Unix()
	week, err := s.opts.Store.PostStory(ctx, &d.Story, limit)
	return Budget{week, limit}, err
}

// TextLength measures a decoded ciphertext for store.Story.TextLength.
func TextLength(decoded io.Reader) (int64, error) {
	var m measure
	_, err := io.Copy(&m, decoded)
	return m.length, err
}

type measure struct {
	length  int64
	scratch []byte
}

func (m *measure) Write(decoded []byte) (int, error) {
	m.scratch = proto.AppendText(m.scratch[:0], decoded)
	m.length += int64(len(m.scratch))
	return len(decoded), nil
}
