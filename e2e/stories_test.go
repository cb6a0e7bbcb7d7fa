package e2e

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// request sends a message, and returns its answer, which must have this type.
func (p phone) request(answer string, message jsonFields) client.Incoming {
	p.t.Helper()
	must(p.t, p.SendJSON(message))
	return p.expect(answer)
}

func storyOf(ciphertext string) jsonFields {
	return jsonFields{"type": "POST_STORY", "story_type": "image", "ciphertext_b64": ciphertext}
}

func (p phone) postStory(ciphertext string) string {
	p.t.Helper()
	return p.request("POST_STORY_OK", storyOf(ciphertext)).StoryID
}

func (p phone) feedOf(author proto.ID) []client.Story {
	p.t.Helper()
	return p.request("STORIES_FEED", jsonFields{"type": "FETCH_STORIES", "contacts": []string{author.String(), author.String()}}).Stories
}

// awaitUnread waits until so many bytes have arrived, and reads none.
func (p phone) awaitUnread(n int) {
	p.t.Helper()
	socket, err := p.NetConn().(*net.TCPConn).SyscallConn()
	must(p.t, err)
	servicetest.Eventually(p.t, "the bytes arrive", func() (arrived bool) {
		must(p.t, socket.Control(func(fd uintptr) {
			got, _, _ := syscall.Recvfrom(int(fd), make([]byte, n), syscall.MSG_PEEK)
			arrived = got == n
		}))
		return arrived
	})
}

func TestStoriesOfEverySizeComeBackAsPosted(t *testing.T) {
	t.Parallel()
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	if !slices.Contains(a.Welcome.Capabilities, "social_stories") || !slices.Contains(a.Welcome.Capabilities, "stories_ws") {
		t.Fatal(a.Welcome.Capabilities)
	}
	const awkward = "a\"\\\n\x00<🌱"
	var posted []string
	for _, repeats := range []int{1, 1000, 10_000, 100_000, 1} {
		posted = append(posted, strings.Repeat(awkward, repeats))
		story := storyOf(posted[len(posted)-1])
		story["media_meta"], story["story_type"] = awkward, awkward
		a.request("POST_STORY_OK", story)
	}
	s.crash()
	feed := s.join(b.Identity).feedOf(a.ID)
	if !slices.EqualFunc(feed, posted, func(got client.Story, want string) bool {
		return got.Ciphertext == want && got.MediaMeta == awkward && got.StoryType == awkward && got.SenderID == a.ID.String() &&
			got.BytesUsed == int64(len(want)+len(awkward)) && got.ExpiresAt.Sub(got.CreatedAt) == 24*time.Hour
	}) {
		t.Fatalf("the feed's %d stories differ", len(feed))
	}
	playRelay{server: s}.ask(200, http.MethodPost, "social/wipe", playRelay{server: s}.signedBody(a.Identity, proto.SocialWipeText, nil))
	if feed := s.join(a.Identity).feedOf(a.ID); feed == nil || len(feed) > 0 {
		t.Fatalf("%d stories outlived the wipe", len(feed))
	}
}

func TestStoryRefusalsHaveTheirOwnFrames(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	a, b := s.newcomer(), s.newcomer()
	id := a.postStory(strings.Repeat("A", 4<<20))
	a.postStory(strings.Repeat("A", 4<<20))
	if m := a.request("POST_STORY_ERROR", storyOf(strings.Repeat("A", 4<<20))); m.BytesUsed != 8<<20 || m.MaxBytes != 10<<20 {
		t.Fatalf("got %s", m.Raw)
	}
	b.request("STORY_REACT_OK", jsonFields{"type": "STORY_REACT", "story_id": id, "emoji": strings.Repeat("🌱", 16)})
	for answer, messages := range map[string][]jsonFields{
		"POST_STORY_ERROR": {
			storyOf(""), storyOf(strings.Repeat("A", proto.MinPlusFile)),
			{"type": "POST_STORY", "story_type": 1, "ciphertext_b64": "A"},
			{"type": "POST_STORY", "story_type": "text", "ciphertext_b64": "A", "media_meta": strings.Repeat("m", 2049)},
		},
		"STORIES_ERROR": {
			{"type": "FETCH_STORIES", "contacts": "all"},
			{"type": "FETCH_STORIES", "contacts": slices.Repeat([]string{a.ID.String()}, 501)},
		},
		"STORY_REACT_ERROR": {
			{"type": "STORY_REACT", "story_id": id, "emoji": "too soon"},
			{"type": "STORY_REACT", "story_id": "none", "emoji": "x"},
		},
		"STORY_REACTIONS_ERROR": {{"type": "FETCH_STORY_REACTIONS", "story_id": id}},
		"DELETE_STORY_ERROR":    {{"type": "DELETE_STORY"}},
	} {
		for _, message := range messages {
			if m := b.request(answer, message); m.Message == "" {
				t.Errorf("got %s", m.Raw)
			}
		}
	}
	a.request("STORY_REACT_ERROR", jsonFields{"type": "STORY_REACT", "story_id": id, "emoji": strings.Repeat("x", 17)})
	b.feedOf(b.ID)
	b.request("STORIES_ERROR", jsonFields{"type": "FETCH_STORIES"})

	s.clock.Advance(2 * time.Second)
	b.request("STORY_REACT_OK", jsonFields{"type": "STORY_REACT", "story_id": id, "emoji": "later"})
	m := a.request("STORY_REACTIONS", jsonFields{"type": "FETCH_STORY_REACTIONS", "story_id": id})
	if len(m.Reactions) != 1 || m.Reactions[0].Emoji != "later" || m.Reactions[0].ReactorID != b.ID.String() {
		t.Fatalf("got %s", m.Raw)
	}
}

func TestStoryDeletedInMidFeedSparesTheSocket(t *testing.T) {
	t.Parallel()
	s := start(t, "WK_PLUS=everyone")
	a, b := s.newcomer(), s.newcomer()
	long := strings.Repeat("A", 30<<20) // more than the kernel buffers
	ids := []string{a.postStory(long), a.postStory("gone"), a.postStory(long[:1<<20])}
	a.postStory("kept")
	must(t, b.SendJSON(jsonFields{"type": "FETCH_STORIES", "contacts": []string{a.ID.String()}}))
	b.awaitUnread(1000)
	for _, id := range ids {
		a.request("DELETE_STORY_OK", jsonFields{"type": "DELETE_STORY", "story_id": id})
	}
	if feed := b.expect("STORIES_FEED").Stories; len(feed) != 2 || feed[0].Ciphertext != long || feed[1].Ciphertext != "kept" {
		t.Fatalf("got %d stories", len(feed))
	}
	b.quiet()
}

func TestUnreadFeedsDoNotPileUp(t *testing.T) {
	t.Parallel()
	s := startInside(t, "WK_PLUS=everyone")
	a, witness := s.newcomer(), s.newcomer()
	a.postStory(strings.Repeat("A", 20<<20))
	for range 3 {
		must(t, a.SendJSON(jsonFields{"type": "FETCH_STORIES"}))
		must(t, a.Send(witness.ID, "asked", "text"))
		witness.hear(a.ID, "asked")
		s.clock.Advance(2 * time.Second)
	}
	a.expect("STORIES_FEED")
	if m := a.expect("STORIES_ERROR"); !strings.Contains(m.Message, "still being sent") {
		t.Fatalf("got %s", m.Raw)
	}
	a.expect("STORIES_FEED")
}

func TestFeedOf64MBIsServedWithin48MB(t *testing.T) {
	t.Parallel()
	s := start(t, "WK_PLUS=everyone")
	a, b := s.newcomer(), s.newcomer()
	a.postStory("too old to fit")
	story := strings.Repeat("A", 4<<20)
	for range 16 {
		a.postStory(story)
	}
	feed := b.feedOf(a.ID)
	if len(feed) != 16 || slices.ContainsFunc(feed, func(s client.Story) bool { return s.Ciphertext != story }) {
		t.Fatalf("got %d stories", len(feed))
	}
	peak := s.memory("VmHWM")
	t.Logf("peak memory: %.1f MB", float64(peak)/(1<<20))
	if peak > 48<<20 {
		t.Fatal("that is over 48 MB")
	}
}
