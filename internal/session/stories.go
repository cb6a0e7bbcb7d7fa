package session

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"wiltkey-relay/internal/stories"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxLongFrames is how many a socket may have waiting, a new feed included.
const maxLongFrames = 2

var errFeedsWaiting = errors.New("earlier feeds are still being sent")

// storyErrors names the frame that refuses each message about stories.
var storyErrors = map[proto.Type]string{
	proto.PostStory:           "POST_STORY_ERROR",
	proto.FetchStories:        "STORIES_ERROR",
	proto.StoryReact:          "STORY_REACT_ERROR",
	proto.FetchStoryReactions: "STORY_REACTIONS_ERROR",
	proto.DeleteStory:         "DELETE_STORY_ERROR",
}

// storyFrame is any answer about stories but a feed.
type storyFrame struct {
	Type      string     `json:"type"`
	Message   string     `json:"message,omitzero"`
	StoryID   string     `json:"story_id,omitzero"`
	BytesUsed *int64     `json:"bytes_used,omitzero"`
	MaxBytes  int64      `json:"max_bytes,omitzero"`
	ExpiresAt int64      `json:"expires_at,omitzero"`
	Reactions []reaction `json:"reactions,omitzero"`
}

type reaction struct {
	ID        string `json:"id"`
	StoryID   string `json:"story_id"`
	ReactorID string `json:"reactor_id"`
	Emoji     string `json:"emoji"`
	CreatedAt string `json:"created_at"`
}

// text spells the frame, or if err is not nil the refusal of a message of that kind.
func (f storyFrame) text(kind proto.Type, err error) []byte {
	if err != nil {
		f.Type, f.Message = storyErrors[kind], err.Error()
	}
	text, _ := json.Marshal(f) // strings and numbers always encode
	return text
}

// answer replies with what work returns.
func (s *session) answer(work func(context.Context) []byte) {
	s.await(s.hub.chores, func(ctx context.Context) func() {
		text := work(ctx)
		return func() { s.reply(text) }
	})
}

func (s *session) draftStory(m *proto.Message) *stories.Draft {
	draft, err := stories.NewDraft(s.sender.ID, s.hasPlus(), m)
	if err != nil {
		s.refuse(m, err)
	}
	return draft
}

func (s *session) postStory(m *proto.Message) {
	draft, source, memory := s.draftStory(m), s.hub.Stories, s.conn.Budget()
	if draft == nil {
		return
	}
	ciphertext := memory.Append(memory.Borrow(len(m.Body)), m.Body)
	s.answer(func(ctx context.Context) []byte {
		defer memory.Return(ciphertext)
		budget, err := source.Post(ctx, draft, ciphertext.Bytes)
		return postedText(draft, budget, err)
	})
}

// postUploadedStory takes the upload over, unless it refuses the story at once.
func (s *session) postUploadedStory(m *proto.Message) {
	draft, source, spooled := s.draftStory(m), s.hub.Stories, s.transfers.spooled
	if draft == nil {
		return
	}
	s.transfers.spooled = nil
	s.answer(func(ctx context.Context) []byte {
		defer spooled.Close()
		budget, err := source.PostUpload(ctx, draft, spooled)
		return postedText(draft, budget, err)
	})
}

func postedText(draft *stories.Draft, budget stories.Budget, err error) []byte {
	var f storyFrame
	if err == nil {
		f = storyFrame{Type: "POST_STORY_OK", StoryID: draft.ID.String(), ExpiresAt: draft.Expires}
	}
	if err == nil || errors.Is(err, store.ErrOverBudget) {
		f.BytesUsed, f.MaxBytes = &budget.Used, budget.Max
	}
	return f.text(proto.PostStory, err)
}

func (s *session) fetchStories(m *proto.Message) {
	if s.transfers != nil && len(s.transfers.long) >= maxLongFrames {
		s.refuse(m, errFeedsWaiting)
		return
	}
	source, id, contacts := s.hub.Stories, s.sender.ID, slices.Clone(m.IDs)
	s.await(s.hub.chores, func(ctx context.Context) func() {
		var text []byte
		feed, err := source.Feed(ctx, id, contacts)
		if err == nil {
			if feed.Long() {
				return func() { s.sendLong(feed, feed.Length, nil) }
			}
			defer feed.Close()
			if text, err = io.ReadAll(feed); err != nil {
				err = store.ErrUnavailable // the cause may name a file
			}
		}
		if err != nil {
			text = storyFrame{}.text(proto.FetchStories, err)
		}
		return func() { s.reply(text) }
	})
}

func (s *session) reactToStory(m *proto.Message) {
	source, id, story, emoji := s.hub.Stories, s.sender.ID, string(m.StoryID), string(m.Emoji)
	s.answer(func(ctx context.Context) []byte {
		return storyFrame{Type: "STORY_REACT_OK", StoryID: story}.text(proto.StoryReact, source.React(ctx, id, story, emoji))
	})
}

func (s *session) fetchReactions(m *proto.Message) {
	source, id, story := s.hub.Stories, s.sender.ID, string(m.StoryID)
	s.answer(func(ctx context.Context) []byte {
		f := storyFrame{Type: "STORY_REACTIONS", StoryID: story}
		found, err := source.Reactions(ctx, id, story)
		if err == nil {
			f.Reactions = make([]reaction, len(found))
			for i, r := range found {
				f.Reactions[i] = reaction{r.ID.String(), r.Story.String(), r.Reactor.String(), r.Emoji, stories.Timestamp(r.Created)}
			}
		}
		return f.text(proto.FetchStoryReactions, err)
	})
}

func (s *session) deleteStory(m *proto.Message) {
	source, id, story := s.hub.Stories, s.sender.ID, string(m.StoryID)
	s.answer(func(ctx context.Context) []byte {
		return storyFrame{Type: "DELETE_STORY_OK", StoryID: story}.text(proto.DeleteStory, source.Delete(ctx, id, story))
	})
}
