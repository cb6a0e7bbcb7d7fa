package files_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

var photo = filestest.Envelope(proto.MinFile)

// send has alice send a file, as a broadcast if there are several recipients.
func send(t testing.TB, r *filestest.Rig, envelope string, to ...proto.ID) error {
	u := r.Files.Begin(alice, false)
	defer u.Close()
	write(u, message(envelope), 100_000)
	m, err := u.End()
	must(t, err)
	if len(to) > 1 {
		m.Type = proto.BroadcastGroupMessage
	}
	return u.Send(t.Context(), m, alice, to)
}

func grant(t testing.TB, r *filestest.Rig, offer store.Letter) files.Grant {
	g, err := r.Files.Grant(t.Context(), offer.Recipient, []byte(strings.ToUpper(offer.MessageID.String())))
	must(t, err)
	return g
}

func download(t testing.TB, r *filestest.Rig, token string) (*files.Download, error) {
	ticket, err := r.Files.Redeem(t.Context(), token)
	if err != nil {
		return nil, err
	}
	return r.Files.Download(t.Context(), ticket)
}

func TestOneBodyServesAGroupUntilTheLastClaimIsGone(t *testing.T) {
	r := filestest.New(t)
	must(t, send(t, r, photo, bob, carol))
	if r.Count(r.BlobDir) != 1 || r.Count(r.SpoolDir) != 0 {
		t.Fatal("want one body and no spool")
	}
	for _, member := range []proto.ID{bob, carol} {
		offer := r.Waiting(member)[0]
		if string(offer.Envelope.AppendDecoded(nil)) != filestest.Meta || offer.Sender != alice || string(offer.ContentType) != "image" {
			t.Fatalf("wrong offer: %+v", offer)
		}
		token := grant(t, r, offer).Token
		d, err := download(t, r, token)
		must(t, err)
		body, err := d.Open(t.Context(), 0, d.Size)
		must(t, err)
		if got, _ := io.ReadAll(body); string(got) != photo {
			t.Fatal("wrong bytes")
		}
		d.Close()
		r.Remove(offer)
		_, err = download(t, r, token)
		wantError(t, err, store.ErrNotFound)
	}
	r.AwaitEmpty()
}

func TestExpiredFileIsDeleted(t *testing.T) {
	r := filestest.New(t)
	must(t, send(t, r, photo, bob))
	r.Time.Skip(proto.Hold)
	must(t, r.DB.Sweep(t.Context()))
	r.Files.Nudge()
	r.AwaitEmpty()
}

// brokenBlobs writes a body and then says that it failed.
type brokenBlobs struct{ store.Blobs }

func (b brokenBlobs) Put(ctx context.Context, body store.BodyID, path string) error {
	return errors.Join(b.Blobs.Put(ctx, body, path), errors.New("secret detail"))
}

func TestRefusedFileLeavesNothing(t *testing.T) {
	r := filestest.New(t)
	must(t, r.DB.Block(t.Context(), r.Time.Now().Unix()+60, bob))
	wantError(t, send(t, r, photo, bob), router.ErrBlocked)
	r.AwaitEmpty()

	r = filestest.New(t, func(o *files.Options) { o.Blobs = brokenBlobs{o.Blobs} })
	wantError(t, send(t, r, photo, bob), store.ErrUnavailable)
	r.AwaitEmpty()
	if len(r.Waiting(bob)) != 0 {
		t.Fatal("an offer has no body")
	}
}

func TestKeepStoresAnyBodyWithinItsAllowance(t *testing.T) {
	r := filestest.New(t)
	u := stall(t, r.Files, alice, 100)
	must(t, finish(u))
	wantError(t, u.Keep(t.Context(), 99, nil), store.ErrFilesFull)
	must(t, u.Keep(t.Context(), 100, func(id store.BodyID) error {
		body, err := r.Blobs.Open(t.Context(), id, 0, 100)
		must(t, err)
		defer body.Close()
		return iotest.TestReader(io.LimitReader(body, 101), bytes.Repeat([]byte("x"), 100))
	}))
	u.Close()
	r.AwaitEmpty()
}

func TestSendRateAndPagesOfOffers(t *testing.T) {
	r := filestest.New(t)
	for range 20 {
		must(t, send(t, r, photo, bob))
	}
	wantError(t, send(t, r, photo, bob), files.ErrTooFast)
	r.Time.Skip(15 * time.Second)
	must(t, send(t, r, photo, bob))

	all := r.Waiting(bob)
	for _, maxBytes := range []int{0, 2000, 1 << 20} {
		var seen int
		for after, more := store.Seq(0), true; more; {
			var page []store.Letter
			var err error
			page, more, err = r.Files.Offers(t.Context(), bob, after, maxBytes)
			must(t, err)
			if len(page) > 1 && len(page)*page[0].Weight() > maxBytes {
				t.Fatalf("%d offers in %d bytes", len(page), maxBytes)
			}
			for _, offer := range page {
				if offer.MessageID != all[seen].MessageID {
					t.Fatalf("offer %d is out of order", seen)
				}
				after, seen = offer.Seq, seen+1
			}
		}
		if seen != 21 {
			t.Fatalf("pages of %d bytes gave %d offers", maxBytes, seen)
		}
	}
}

func TestTokens(t *testing.T) {
	r := filestest.New(t)
	must(t, send(t, r, photo, bob))
	offer := r.Waiting(bob)[0]
	for user, id := range map[proto.ID]string{carol: offer.MessageID.String(), bob: "junk", alice: uuid.NewString()} {
		_, err := r.Files.Grant(t.Context(), user, []byte(id))
		wantError(t, err, store.ErrNotFound)
	}

	token := grant(t, r, offer).Token
	if strings.Contains(token, bob.String()[:16]) {
		t.Fatal("the token spells out its user")
	}
	for i := range token {
		forged := []byte(token)
		forged[i] = map[bool]byte{true: '1', false: '0'}[forged[i] == '0']
		for _, bad := range []string{string(forged), token[:i]} {
			_, err := download(t, r, bad)
			wantError(t, err, files.ErrBadToken)
		}
	}

	var last *files.Download
	for range 4 {
		var err error
		last, err = download(t, r, strings.ToUpper(grant(t, r, offer).Token))
		must(t, err)
	}
	_, err := download(t, r, token)
	wantError(t, err, files.ErrTooManyDownloads)
	last.Close()
	_, err = download(t, r, token)
	must(t, err)

	r.Time.Skip(10 * time.Minute)
	_, err = download(t, r, token)
	wantError(t, err, files.ErrBadToken)
}

func TestFileWithoutMetaComesInline(t *testing.T) {
	r := filestest.New(t)
	must(t, send(t, r, strings.Repeat("x", proto.MinFile), bob))
	lost, err := filepath.Glob(filepath.Join(r.BlobDir, "*"))
	must(t, errors.Join(err, os.Remove(lost[0]))) // must not hold up the next
	history := `{"d":"","log":"` + strings.Repeat("é\\\"\x01😀", 70_000) + `"}`
	must(t, send(t, r, history, bob))

	ctx, cancel := context.WithCancel(t.Context())
	in, _, err := r.Files.NextInline(ctx, bob)
	cancel()
	must(t, err)
	defer in.Close()
	text, err := io.ReadAll(in)
	must(t, err)
	var got map[string]string
	must(t, json.Unmarshal(text, &got))
	if int64(len(text)) != in.Length || got["envelope"] != history || got["type"] != "NEW_MESSAGE" || got["sender_id"] != alice.String() {
		t.Fatalf("wrong message of %d bytes, announced as %d", len(text), in.Length)
	}
	if claim, err := r.Files.Claim(t.Context(), bob, []byte(got["message_id"])); err != nil || claim.Seq != in.Seq {
		t.Fatalf("got %+v, %v", claim, err)
	}
	_, _, err = r.Files.NextInline(t.Context(), carol)
	wantError(t, err, store.ErrNotFound)
}

func TestEscapingSuitsAnyReader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(rapid.String().Draw(t, "text"))
		if err := iotest.TestReader(files.NewEscaper(bytes.NewReader(text), int64(len(text))), proto.AppendText(nil, text)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(files.NewEscaper(bytes.NewReader(text), int64(len(text))+1)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a short body gave %v", err)
		}
		length, err := files.TextLength(bytes.NewReader(append(text, '"')), int64(len(text)))
		if err != nil || length != int64(len(proto.AppendText(nil, text))) {
			t.Fatalf("measured %d bytes: %v", length, err)
		}
		if _, err := files.TextLength(bytes.NewReader(text), int64(len(text))+1); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("measuring a short body gave %v", err)
		}
	})
}

func TestWhatACrashLeftIsRemoved(t *testing.T) {
	r := filestest.New(t)
	must(t, send(t, r, photo, bob))
	put := func(body store.BodyID) {
		path := filepath.Join(t.TempDir(), "body")
		must(t, os.WriteFile(path, []byte("x"), 0o600))
		must(t, r.Blobs.Put(t.Context(), body, path))
	}
	put(uuid.New())
	must(t, r.Files.Sweep(t.Context()))
	if r.Count(r.BlobDir) != 2 {
		t.Fatal("a young stray was deleted")
	}
	r.Time.Skip(proto.PlusHold + time.Second) // the claim has expired, but the store still knows its body
	must(t, r.Files.Sweep(t.Context()))
	if r.Count(r.BlobDir) != 1 || r.Files.Stats().Strays != 1 {
		t.Fatal("want the stray deleted, and nothing else")
	}

	reserved := uuid.New()
	must(t, r.DB.Reserve(t.Context(), store.Reservation{Body: reserved, Size: 1, Allowance: 1, Until: r.Time.Now().Unix() + 1}))
	put(reserved)
	must(t, os.WriteFile(filepath.Join(r.SpoolDir, "1.spool"), nil, 0o600))
	r.Files.Close()
	r.Time.Skip(time.Minute)
	must(t, r.DB.Sweep(t.Context()))
	restarted, err := files.New(r.Options)
	must(t, err)
	defer restarted.Close()
	r.AwaitEmpty()
}
