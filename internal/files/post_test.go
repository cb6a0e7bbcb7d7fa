package files_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
)

func postOf(envelope string) string {
	return fmt.Sprintf(`{"envelope":%s,"recipient_id":"%s"}`, quote(envelope), bob)
}

// readPost leaves a post just short of its End.
func readPost(t testing.TB, f *files.Files, payer proto.ID, envelope string) *files.Upload {
	text := postOf(envelope)
	u, err := f.ReadPost(payer, true, struct{ io.Reader }{strings.NewReader(text)}, int64(len(text)))
	must(t, err)
	t.Cleanup(u.Close)
	return u
}

func TestPostIsTheSameInMemoryAndInTheSpool(t *testing.T) {
	r := filestest.New(t)
	rapid.Check(t, func(t *rapid.T) {
		repeats := rapid.SampledFrom([]int{0, 1, 1000, 20_000}).Draw(t, "repeats")
		envelope := strings.Repeat(rapid.StringN(1, 4, -1).Draw(t, "text"), repeats)
		text := postOf(envelope)
		length := rapid.SampledFrom([]int64{-1, int64(len(text))}).Draw(t, "length")
		u, err := r.Files.ReadPost(alice, false, struct{ io.Reader }{strings.NewReader(text)}, length)
		if err != nil {
			t.Fatal(err)
		}
		defer u.Close()
		if length >= 0 && r.Count(r.SpoolDir) > 0 {
			t.Fatal("a short post is in the spool")
		}
		m, err := u.End()
		if err != nil || m.BodySize != int64(len(envelope)) || string(m.Body.AppendDecoded(nil)) != envelope {
			t.Fatalf("got %+v, %v", m, err)
		}
		if err := wantBody(u, envelope); err != nil {
			t.Fatal(err)
		}
	})
	r.AwaitEmpty()
}

func TestPostsHoldBoundedMemory(t *testing.T) {
	r, envelope := filestest.New(t), strings.Repeat("x", 400<<10)
	for range 2 { // the second round finds the memory given back
		var posts []*files.Upload
		for range 20 {
			posts = append(posts, readPost(t, r.Files, alice, envelope))
		}
		if used, spools := r.Budget.Used(), r.Count(r.SpoolDir); used != 4<<20 || spools != 12 {
			t.Fatalf("%d bytes of memory and %d spools", used, spools)
		}
		for _, u := range posts {
			must(t, endsWith(u, envelope))
			u.Close()
		}
		r.AwaitEmpty()
	}
}

func TestPostsGiveWayToSockets(t *testing.T) {
	r, envelope := filestest.New(t), strings.Repeat("x", 2<<20)
	r.Files.SetFreeSpace(func() int64 { return 16<<20 - r.Files.Stats().SpoolBytes })
	first, second := readPost(t, r.Files, proto.ID{9, 1}, envelope), readPost(t, r.Files, proto.ID{9, 2}, envelope)
	sockets := []*files.Upload{stall(t, r.Files, alice, 1<<20), stall(t, r.Files, alice, 1<<20)}
	wantError(t, endsWith(readPost(t, r.Files, proto.ID{9, 3}, envelope), envelope), files.ErrSpoolFull)
	wantError(t, endsWith(first, envelope), files.ErrSpoolFull)
	must(t, endsWith(second, envelope))
	for _, u := range sockets {
		must(t, finish(u))
	}
}
