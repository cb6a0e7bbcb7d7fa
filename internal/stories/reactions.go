package stories

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const maxEmojiRunes = 16

var errEmoji = fmt.Errorf("emoji must be 1 to %d characters", maxEmojiRunes)

// React replaces the user's reaction to a story.
func (s *Stories) React(ctx context.Context, user proto.ID, storyID, emoji string) error {
	id, err := uuid.Parse(storyID)
	switch {
	case err != nil:
		return ErrNoStory
	case emoji == "", utf8.RuneCountInString(emoji) > maxEmojiRunes:
		return errEmoji
	case s.tooSoon(ctx, "reactions:"+user.String()+":"+id.String()):
		return ErrTooSoon
	}
	return orNoStory(s.opts.Store.React(ctx, store.Reaction{
		ID: uuid.New(), Story: id, Reactor: user, Emoji: emoji, Created: s.opts.Clock.Now().Unix(),
	}))
}

// Reactions lists the reactions to one of the user's own stories.
func (s *Stories) Reactions(ctx context.Context, user proto.ID, storyID string) ([]store.Reaction, error) {
	id, err := uuid.Parse(storyID)
	if err != nil {
		return nil, ErrNoStory
	}
	reactions, err := s.opts.Store.Reactions(ctx, user, id)
	return reactions, orNoStory(err)
}

func orNoStory(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return ErrNoStory
	}
	return err
}
