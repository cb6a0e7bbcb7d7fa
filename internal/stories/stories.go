// Package stories is the rules for opaque posts that last a day: posting within a weekly budget
// (post.go), feeds that are read in bounded memory (feed.go), and reactions (reactions.go).
package stories

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Life is how long a story lasts.
const Life = 24 * time.Hour

const (
	weeklyBytes     = 10 << 20
	weeklyBytesPlus = 100 << 20
	// pace is the least time between a user's feeds, and between their reactions to one story.
	pace = 2 * time.Second
)

// Why a request is refused, beside the reasons of files and the store. The texts are shown to the user.
var (
	ErrNoStory = errors.New("there is no such story")
	ErrTooSoon = errors.New("this is allowed once in 2 seconds")
)

// Options configure Stories. All are required.
type Options struct {
	Store   store.Stories
	Blobs   store.Blobs
	Files   *files.Files
	Counter limiter.Counter
	Clock   clockwork.Clock
}

// Stories is safe for concurrent use. Its methods block, and their errors are fit to show.
type Stories struct{ opts Options }

// New returns the stories of one node.
func New(opts Options) *Stories { return &Stories{opts} }

// Budget is a user's week so far, and its limit.
type Budget struct {
	store.Budget
	Max int64
}

func maxBytes(plus bool) int64 {
	if plus {
		return weeklyBytesPlus
	}
	return weeklyBytes
}

// Budget returns a user's budget. plus tells whether they have Plus.
func (s *Stories) Budget(ctx context.Context, user proto.ID, plus bool) (Budget, error) {
	week, err := s.opts.Store.Budget(ctx, user)
	return Budget{week, maxBytes(plus)}, err
}

// Delete deletes a story if it is the user's. Its bytes stay charged to the week.
func (s *Stories) Delete(ctx context.Context, user proto.ID, storyID string) error {
	id, err := uuid.Parse(storyID)
	if err != nil {
		return nil // like any other story that is not theirs
	}
	defer s.opts.Files.Nudge()
	return s.opts.Store.DeleteStory(ctx, user, id)
}

// Wipe deletes a user's stories, reactions and budget.
func (s *Stories) Wipe(ctx context.Context, user proto.ID) error {
	defer s.opts.Files.Nudge()
	return s.opts.Store.WipeSocial(ctx, user)
}

func (s *Stories) tooSoon(ctx context.Context, key string) bool {
	count, _ := s.opts.Counter.Add(ctx, key, 1, pace)
	return count > 1
}

// Timestamp spells a time as stories and reactions do.
func Timestamp(unix int64) string { return time.Unix(unix, 0).UTC().Format(time.RFC3339) }
