//go:build linux

package wide

import (
	"cmp"
	"strings"

	"wiltkey-relay/proto/client"
)

// files times each stage in the life of a file.
func files(t *trial) {
	const repeats = 80
	t.start()
	users, envelope := identities(t.lanes), t.envelope()
	from, to, frames := t.online(identities(t.lanes)), t.online(users), t.mailFrames(users, envelope)
	ids, tokens := grid(t.shape), grid(t.shape)

	t.measure(step{name: "upload+offer", lanes: t.lanes, each: t.each, size: t.size}, func(lane, i int) (err error) {
		if err = from[lane].write(frames[lane]); err == nil {
			ids[lane][i], err = to[lane].offer(t.size)
		}
		return err
	})
	t.measure(step{name: "token", lanes: t.lanes, each: repeats}, func(lane, i int) error {
		got, err := to[lane].ask(fields{"type": "REQUEST_FILE", "message_id": ids[lane][i%t.each]}, "FILE_TOKEN")
		tokens[lane][i%t.each] = got.Token
		return err
	})
	t.measure(step{name: "pending list", lanes: t.lanes, each: repeats}, func(lane, _ int) error {
		err := to[lane].SendJSON(fields{"type": "REQUEST_PENDING_FILES"})
		for i := 0; i < t.each && err == nil; i++ {
			var id string
			id, err = to[lane].offer(t.size)
			err = cmp.Or(err, expect("the offer", id, ids[lane][i]))
		}
		return err
	})
	t.measure(step{name: "download", lanes: t.lanes, each: t.each, size: t.size}, func(lane, i int) error {
		body, err := t.node.Get(t.ctx, "/api/v1/file?token="+tokens[lane][i], nil)
		return cmp.Or(err, expect("the file", string(body), envelope))
	})
	t.measure(step{name: "received", lanes: t.lanes, each: t.each, size: t.size}, func(lane, i int) error {
		return cmp.Or(to[lane].SendJSON(fields{"type": "FILE_RECEIVED", "message_id": ids[lane][i]}), to[lane].Sync(patience))
	})
	t.together(t.lanes, func(lane int) error {
		_, err := to[lane].ask(fields{"type": "REQUEST_FILE", "message_id": ids[lane][0]}, "FILE_ERROR")
		return err
	})
}

// offer takes a FILE_OFFER, and returns its id.
func (p *phone) offer(size int) (string, error) {
	got, err := p.await("FILE_OFFER")
	return got.MessageID, cmp.Or(err, expect("the size", got.Size, int64(size)))
}

// inline times files that cannot be offered, from the upload to their deletion.
func inline(t *trial) {
	t.start()
	users, envelope := identities(t.lanes), strings.Repeat("A", t.size)
	from, to, frames := t.online(identities(t.lanes)), t.listeners(users), t.mailFrames(users, envelope)
	t.measure(step{"up+down", t.lanes, t.each, 1, t.size, true}, func(lane, _ int) error {
		if err := from[lane].write(frames[lane]); err != nil {
			return err
		}
		return to[lane].receive(1, envelope)
	})
}

// stories times each frame of stories. A user's contacts are the group of users that follow.
func stories(t *trial) {
	const maxFeed = 500
	t.start()
	users, ciphertext, ids := identities(t.lanes), strings.Repeat("A", t.size), grid(t.shape)
	phones, ring := t.online(users), idsOf(append(users, users...))

	t.measure(step{name: "post", lanes: t.lanes, each: t.each, size: t.size}, func(lane, i int) error {
		got, err := phones[lane].ask(fields{"type": "POST_STORY", "story_type": "image", "ciphertext_b64": ciphertext}, "POST_STORY_OK")
		ids[lane][i] = got.StoryID
		return cmp.Or(err, expect("the budget used", got.BytesUsed, int64((i+1)*t.size)))
	})
	length := min(maxFeed, (1+t.group)*t.each)
	t.measure(step{name: "feed", lanes: t.lanes, each: 1, size: length * t.size}, func(lane, _ int) error {
		got, err := phones[lane].ask(fields{"type": "FETCH_STORIES", "contacts": ring[lane+1:][:t.group]}, "STORIES_FEED")
		for _, story := range got.Stories {
			err = cmp.Or(err, expect("the story", story.Ciphertext, ciphertext))
		}
		return cmp.Or(err, expect("the feed's length", len(got.Stories), length))
	})
	t.measure(step{name: "react", lanes: t.lanes, each: t.each}, func(lane, i int) error {
		_, err := phones[lane].ask(fields{"type": "STORY_REACT", "story_id": ids[(lane+1)%t.lanes][i], "emoji": "🔥"}, "STORY_REACT_OK")
		return err
	})
	own := func(lane, i int, request, answer string) (client.Incoming, error) {
		got, err := phones[lane].ask(fields{"type": request, "story_id": ids[lane][i]}, answer)
		return got, cmp.Or(err, expect("the story's id", got.StoryID, ids[lane][i]))
	}
	t.measure(step{name: "reactions", lanes: t.lanes, each: t.each}, func(lane, i int) error {
		got, err := own(lane, i, "FETCH_STORY_REACTIONS", "STORY_REACTIONS")
		return cmp.Or(err, expect("the number of reactions", len(got.Reactions), 1))
	})
	t.measure(step{name: "delete", lanes: t.lanes, each: t.each, size: t.size}, func(lane, i int) error {
		_, err := own(lane, i, "DELETE_STORY", "DELETE_STORY_OK")
		return err
	})
}

// grid has room for a string from every call.
func grid(s shape) [][]string {
	rows := make([][]string, s.lanes)
	for lane := range rows {
		rows[lane] = make([]string, s.each)
	}
	return rows
}
