package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
)

const (
	// BudgetWeek is how many seconds a budget runs, from the first story that is charged to it.
	BudgetWeek = 7 * 24 * 60 * 60
	// MaxStories bounds one author's live stories.
	MaxStories = 1000
	// MaxReactions bounds the reactions to one story.
	MaxReactions = 1000
)

// Why a story or a reaction is refused. The texts are shown to the user.
var (
	ErrOverBudget       = errors.New("the story does not fit this week's budget")
	ErrTooManyStories   = fmt.Errorf("you may have %d stories at a time", MaxStories)
	ErrTooManyReactions = fmt.Errorf("the story has %d reactions already", MaxReactions)
)

// Story is an opaque post. Its ciphertext is either Text or the file Body.
type Story struct {
	ID               uuid.UUID
	Author           proto.ID
	Type, Meta       proto.Text
	Created, Expires int64
	// BytesUsed is what the story costs of its author's budget.
	BytesUsed int64

	Text proto.Text
	// Body holds the decoded ciphertext, and must be reserved when the story is stored.
	Body BodyID
	// Size is the ciphertext's length when decoded, and TextLength as proto.AppendText spells it.
	// Only a story with a Body needs them.
	Size, TextLength int64
}

// StoryLabel is what a feed must know of a story before it reads it.
type StoryLabel struct {
	ID        uuid.UUID
	BytesUsed int64
	// Length is that of its type, meta and ciphertext together, as they are spelled in JSON.
	Length int64
}

// Reaction is one user's answer to a story.
type Reaction struct {
	ID, Story uuid.UUID
	Reactor   proto.ID
	Emoji     string
	Created   int64
}

// Budget is what a user has posted in their current week.
type Budget struct{ Used, WeekStart int64 }

// Stories keeps stories, their reactions, and budgets. An expired story is as good as deleted.
type Stories interface {
	// PostStory stores a story and charges its author's budget, or does neither. It returns the
	// budget as it then is, with ErrOverBudget too.
	PostStory(ctx context.Context, s *Story, maxBytes int64) (Budget, error)
	// Budget returns an empty one that starts now, if no week is running.
	Budget(ctx context.Context, user proto.ID) (Budget, error)
	// NewestStories lists up to limit stories of distinct authors, newest first.
	NewestStories(ctx context.Context, authors []proto.ID, limit int) ([]StoryLabel, error)
	// ReadStories returns those of the stories that are still there, in the order given.
	ReadStories(ctx context.Context, ids []uuid.UUID) ([]Story, error)
	// DeleteStory deletes a story with its reactions, if it is the author's.
	DeleteStory(ctx context.Context, author proto.ID, id uuid.UUID) error
	// React replaces the reactor's reaction unless that is later, or fails with ErrNotFound.
	React(ctx context.Context, r Reaction) error
	// Reactions lists a story's reactions, oldest first. It fails with ErrNotFound unless the story
	// is the author's.
	Reactions(ctx context.Context, author proto.ID, story uuid.UUID) ([]Reaction, error)
	// WipeSocial deletes a user's stories, reactions and budget.
	WipeSocial(ctx context.Context, user proto.ID) error
}
