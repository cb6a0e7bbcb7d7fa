package stories

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

// shelf is the stories behind a feed, of which some fail to be read.
type shelf struct {
	store.Stories
	store.Blobs
	labels  []store.StoryLabel
	stories map[uuid.UUID]store.Story
	bodies  map[store.BodyID]string
	faults  map[uuid.UUID]error // by story or body
}

func (s *shelf) NewestStories(context.Context, []proto.ID, int) ([]store.StoryLabel, error) {
	return s.labels, nil
}

func (s *shelf) ReadStories(_ context.Context, ids []uuid.UUID) (stories []store.Story, _ error) {
	for _, id := range ids {
		if fault := s.faults[id]; fault == nil {
			stories = append(stories, s.stories[id])
		} else if !errors.Is(fault, store.ErrNotFound) {
			return nil, fault
		}
	}
	return stories, nil
}

func (s *shelf) Open(_ context.Context, body store.BodyID, _, _ int64) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(s.bodies[body])), s.faults[body]
}

func TestFeedKeepsItsLengthWhateverGoesMissing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &shelf{stories: map[uuid.UUID]store.Story{}, bodies: map[store.BodyID]string{}, faults: map[uuid.UUID]error{}}
		var want []string
		for range rapid.IntRange(0, 6).Draw(t, "stories") {
			text := strings.Repeat(rapid.StringN(1, 4, -1).Draw(t, "text"), rapid.SampledFrom([]int{1, bodyPiece / 2, bodyPiece}).Draw(t, "repeats"))
			story := store.Story{
				ID: uuid.New(), Meta: proto.AppendText(nil, []byte(rapid.String().Draw(t, "meta"))),
				BytesUsed: maxFeedBytes / 6, Text: proto.AppendText(nil, []byte(text)),
			}
			label := store.StoryLabel{ID: story.ID, BytesUsed: story.BytesUsed, Length: int64(len(story.Meta) + len(story.Text))}
			part := story.ID
			if rapid.Bool().Draw(t, "is a body") {
				story.Body, story.Size, story.Text = uuid.New(), int64(len(text)), nil
				s.bodies[story.Body], part = text, story.Body
			}
			faults := []error{nil, store.ErrNotFound}
			if len(text) > maxShortFeed {
				faults = append(faults, store.ErrUnavailable, syscall.EMFILE)
			}
			if s.faults[part] = rapid.SampledFrom(faults).Draw(t, "fault"); s.faults[part] == nil {
				want = append(want, text)
			}
			s.stories[story.ID], s.labels = story, slices.Insert(s.labels, 0, label)
		}
		feed, err := New(Options{Store: s, Blobs: s, Counter: limiter.NewMemory(clockwork.NewFakeClock())}).Feed(t.Context(), proto.ID{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		text, err := io.ReadAll(iotest.HalfReader(feed))
		if err != nil || int64(len(text)) != feed.Length {
			t.Fatalf("read %d of %d bytes: %v", len(text), feed.Length, err)
		}
		var got client.Incoming
		err = json.Unmarshal(text, &got)
		if err != nil || !slices.EqualFunc(got.Stories, want, func(s client.Story, text string) bool { return s.Ciphertext == text }) {
			t.Fatalf("got %d stories, want %d: %v", len(got.Stories), len(want), err)
		}
	})
}
