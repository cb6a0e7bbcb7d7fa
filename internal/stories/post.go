package stories

import (
	"bytes"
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
	// maxText is the longest ciphertext that is kept in the database. Longer ones are file bodies,
	// so that a feed never holds more than this of any.
	maxText = 32 << 10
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

// Post stores a draft whose ciphertext is in memory, which it may rewrite, and gives it its id and
// times. It returns the author's budget, with store.ErrOverBudget too.
func (s *Stories) Post(ctx context.Context, d *Draft, ciphertext proto.Text) (Budget, error) {
	if len(ciphertext) <= maxText {
		d.Text = ciphertext
		return s.publish(ctx, d)
	}
	decoded := ciphertext.AppendDecoded(ciphertext[:0])
	open := func() io.Reader { return bytes.NewReader(decoded) }
	return s.publishBody(ctx, d, open(), func(claim func(store.BodyID) error) error {
		return s.opts.Files.Receive(ctx, d.Author, d.Size, files.Allowance(d.plus), open, claim)
	})
}

// PostUpload is Post for a ciphertext in an upload that has ended well.
func (s *Stories) PostUpload(ctx context.Context, d *Draft, upload *files.Upload) (Budget, error) {
	decoded, err := upload.Open()
	if err != nil {
		return Budget{}, err
	}
	defer decoded.Close()
	return s.publishBody(ctx, d, decoded, func(claim func(store.BodyID) error) error {
		return upload.Keep(ctx, files.Allowance(d.plus), claim)
	})
}

// publishBody has keep store the ciphertext as a file body, which the story then claims.
func (s *Stories) publishBody(ctx context.Context, d *Draft, decoded io.Reader, keep func(claim func(store.BodyID) error) error) (Budget, error) {
	// This look only saves storing a body in vain. The one that counts is in publish.
	budget, err := s.Budget(ctx, d.Author, d.plus)
	if err != nil {
		return budget, err
	}
	if budget.Used+d.BytesUsed > budget.Max {
		return budget, store.ErrOverBudget
	}
	if d.TextLength, err = files.TextLength(decoded, d.Size); err != nil {
		return budget, store.ErrUnavailable
	}
	err = keep(func(body store.BodyID) (err error) {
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
