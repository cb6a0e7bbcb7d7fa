package files_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	alice, bob, carol = proto.ID{1}, proto.ID{2}, proto.ID{3}
	must              = filestest.Must
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func message(envelope string) []byte {
	return fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":"%s","content_type":"image","envelope":%s}`, bob, quote(envelope))
}

func write(u *files.Upload, text []byte, piece int) {
	for chunk := range slices.Chunk(text, piece) {
		_, _ = u.Write(chunk)
	}
}

// stall starts an upload whose envelope so far is size bytes.
func stall(t testing.TB, f *files.Files, payer proto.ID, size int) *files.Upload {
	u := f.Begin(payer, false)
	t.Cleanup(u.Close)
	write(u, fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":"%s","envelope":"%s`, bob, strings.Repeat("x", size)), 384<<10)
	return u
}

func finish(u *files.Upload) error {
	_, _ = u.Write([]byte(`"}`))
	_, err := u.End()
	return err
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestUploadKeepsTheEnvelopeHoweverItIsCut(t *testing.T) {
	r := filestest.New(t)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{0, 2000, 5000, 70_000, proto.MinFile - 20}).Draw(t, "size")
		envelope := rapid.String().Draw(t, "head") + strings.Repeat("x", size) + rapid.String().Draw(t, "tail")
		fields := []string{`"type":"SEND_MESSAGE"`, `"recipient_id":"` + bob.String() + `"`, `"envelope":` + quote(envelope)}
		text := "{" + strings.Join(rapid.Permutation(fields).Draw(t, "order"), ",") + "}"

		u := r.Files.Begin(alice, false)
		defer u.Close()
		write(u, []byte(text), rapid.IntRange(1+size/20, 600<<10).Draw(t, "piece"))
		m, err := u.End()
		if err != nil || m.Recipient != bob || m.BodySize != int64(len(envelope)) {
			t.Fatalf("got %+v, %v", m, err)
		}
		if isFile := len(envelope) >= proto.MinFile; isFile && m.Body != nil || !isFile && string(m.Body.AppendDecoded(nil)) != envelope {
			t.Fatal("the message has the wrong body")
		}
		if err := wantBody(u, envelope); err != nil {
			t.Fatal(err)
		}
	})
	r.AwaitEmpty()
}

func TestRefusalFreesTheSpoolAtOnce(t *testing.T) {
	r := filestest.New(t)
	for _, c := range []struct {
		name     string
		plus     bool
		size     int
		tail     string
		want     error
		wantType proto.Type
	}{
		{"needs Plus", false, proto.MinPlusFile, `","type":"SEND_MESSAGE"}`, files.ErrNeedsPlus, proto.SendMessage},
		{"too big", true, proto.MaxFile + 1, `","type":"SEND_MESSAGE"}`, files.ErrTooBig, proto.SendMessage},
		{"too big outranks Plus", false, proto.MaxFile + 1, `","type":"SEND_MESSAGE"}`, files.ErrTooBig, proto.SendMessage},
		{"bad JSON", false, proto.MinFile, `","type":"SEND_MESSAGE"]`, proto.ErrMalformed, proto.SendMessage},
		{"unknown type", false, proto.MinPlusFile, `","type":"FUTURE"}`, nil, proto.Unknown},
	} {
		u := r.Files.Begin(alice, c.plus)
		write(u, fmt.Appendf(nil, `{"recipient_id":"%s","envelope":"%s%s`, bob, strings.Repeat("x", c.size), c.tail), 600<<10)
		if r.Count(r.SpoolDir) != 0 || r.Files.Stats().Uploads != 0 {
			t.Errorf("%s: the spool is still there", c.name)
		}
		if m, err := u.End(); !errors.Is(err, c.want) || m.Type != c.wantType {
			t.Errorf("%s: got type %d and %v", c.name, m.Type, err)
		}
		u.Close()
		r.AwaitEmpty()
	}
}

func TestFilesUnderWayAreBoundedPerPayer(t *testing.T) {
	r := filestest.New(t)
	var first *files.Upload
	for range 8 {
		first = stall(t, r.Files, alice, proto.MinFile)
	}
	wantError(t, finish(stall(t, r.Files, alice, proto.MinFile)), files.ErrTooMany)
	must(t, finish(stall(t, r.Files, alice, proto.MinFile-1)))
	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
	first.Close()
	must(t, finish(stall(t, r.Files, alice, proto.MinFile)))
}

func TestStalledUploadsLeaveRoomForChatAndFilesUnderWay(t *testing.T) {
	r := filestest.New(t)
	r.Files.SetFreeSpace(func() int64 { return 16<<20 - r.Files.Stats().SpoolBytes })
	file, greedy := stall(t, r.Files, bob, proto.MinFile), stall(t, r.Files, bob, proto.MinFile)
	for payer := range byte(6) {
		stall(t, r.Files, proto.ID{9, payer}, proto.MinFile-1)
	}
	wantError(t, finish(stall(t, r.Files, bob, proto.MinFile-1)), files.ErrSpoolFull)
	must(t, finish(stall(t, r.Files, bob, 60<<10)))
	more := []byte(strings.Repeat("x", 3<<20))
	write(file, more, 384<<10)
	must(t, finish(file))
	write(greedy, more, 384<<10)
	wantError(t, finish(greedy), files.ErrSpoolFull)
}

func TestLaggingUploadsGiveWayOnlyWhenTheRoomIsFull(t *testing.T) {
	r := filestest.New(t)
	r.Files.SetFreeSpace(func() int64 { return 16<<20 - r.Files.Stats().SpoolBytes })
	chat, steady := stall(t, r.Files, alice, 60<<10), stall(t, r.Files, carol, 1<<20)
	trickling, stalled := stall(t, r.Files, alice, 1<<20), stall(t, r.Files, alice, 1<<20)
	r.Time.Skip(time.Minute)
	write(steady, []byte(strings.Repeat("x", 400<<10)), 384<<10)
	write(trickling, []byte("x"), 1)

	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
	if spools := r.Count(r.SpoolDir); spools != 5 {
		t.Fatalf("%d spools are left, though there was room for all", spools)
	}
	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
	if spools := r.Count(r.SpoolDir); spools != 5 {
		t.Fatalf("%d spools, want the newcomer's in place of one", spools)
	}
	wantError(t, finish(trickling), files.ErrTooSlow)
	for _, u := range []*files.Upload{chat, steady, stalled} {
		must(t, finish(u))
	}

	r.Time.Skip(time.Minute) // uploads that have ended are being stored, however long that takes
	stall(t, r.Files, bob, 1<<20)
	wantError(t, finish(stall(t, r.Files, bob, proto.MinFile)), files.ErrSpoolFull)
}

func TestFastSenderCannotKeepTheRoomFull(t *testing.T) {
	r := filestest.New(t)
	r.Files.SetFreeSpace(func() int64 { return 16<<20 - r.Files.Stats().SpoolBytes })
	var many []*files.Upload
	for range 4 {
		many = append(many, stall(t, r.Files, alice, 1<<20))
	}
	wantError(t, finish(stall(t, r.Files, alice, 1<<20)), files.ErrSpoolFull)
	var others []*files.Upload
	for payer := range byte(3) {
		others = append(others, stall(t, r.Files, proto.ID{9, payer}, 1<<20))
	}
	wantError(t, finish(stall(t, r.Files, bob, 1<<20)), files.ErrSpoolFull) // all have one upload now
	for _, u := range many[:3] {
		wantError(t, finish(u), files.ErrSpoolFull)
	}
	for _, u := range append(others, many[3]) {
		must(t, finish(u))
	}
}

func TestStalledChatDoesNotStopFiles(t *testing.T) {
	r := filestest.New(t)
	r.Files.SetFreeSpace(func() int64 { return 12<<20 - r.Files.Stats().SpoolBytes })
	for range 50 {
		stall(t, r.Files, alice, 60<<10)
	}
	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
}

func TestStalledFileGivesUpItsPlace(t *testing.T) {
	r := filestest.New(t)
	r.Files.OccupyPlaces(files.MaxFiles - 1)
	message, file := stall(t, r.Files, carol, proto.MinFile-1), stall(t, r.Files, alice, proto.MinFile)
	wantError(t, finish(stall(t, r.Files, bob, proto.MinFile)), files.ErrBusy)
	r.Time.Skip(time.Minute)
	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
	wantError(t, finish(file), files.ErrTooSlow)
	must(t, finish(message))
}

func TestUploadsThatEvictEachOtherEndWholeOrRefused(t *testing.T) {
	r := filestest.New(t)
	r.Files.SetFreeSpace(func() int64 { return 6<<20 - r.Files.Stats().SpoolBytes })
	envelope := filestest.Envelope(1 << 20)
	var senders sync.WaitGroup
	for payer := range byte(8) {
		senders.Go(func() {
			for range 4 {
				u := r.Files.Begin(proto.ID{payer}, false)
				for chunk := range slices.Chunk(message(envelope), 40<<10) {
					_, _ = u.Write(chunk)
					r.Time.Skip(time.Minute)
					runtime.Gosched()
				}
				if err := endsWith(u, envelope); err != nil && !errors.Is(err, files.ErrTooSlow) && !errors.Is(err, files.ErrSpoolFull) {
					t.Error(err)
				}
				u.Close()
			}
		})
	}
	senders.Wait()
	r.AwaitEmpty()
}

func endsWith(u *files.Upload, envelope string) error {
	if _, err := u.End(); err != nil {
		return err
	}
	return wantBody(u, envelope)
}

func wantBody(u *files.Upload, envelope string) error {
	body, err := u.Open()
	if err != nil {
		return err
	}
	defer body.Close()
	if spooled, _ := io.ReadAll(body); string(spooled) != envelope {
		return errors.New("the upload has the wrong bytes")
	}
	return nil
}

func TestStalledUploadHoldsNoDescriptorAndLittleMemory(t *testing.T) {
	r := filestest.New(t)
	measure := func() (heap int64, descriptors int) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc), r.Count("/dev/fd")
	}
	const uploads = 200
	heap, descriptors := measure()
	for range uploads {
		stall(t, r.Files, alice, proto.MinFile-1)
	}
	heapNow, descriptorsNow := measure()
	if each := (heapNow - heap) / uploads; each > 3<<10 || descriptorsNow > descriptors+8 || r.Files.Stats().Uploads != 0 {
		t.Fatalf("%d bytes each, %d more descriptors, %+v", each, descriptorsNow-descriptors, r.Files.Stats())
	}
}

func TestOverdrawnBudgetRefusesOnlyUploadsThatHoldMemory(t *testing.T) {
	r := filestest.New(t)
	var last *files.Upload
	for range 400 {
		last = r.Files.Begin(alice, false)
		defer last.Close()
		write(last, []byte(`{"envelope":"`+strings.Repeat("x", 60<<10)), 64<<10)
	}
	wantError(t, finish(last), files.ErrBusy)
	if used := r.Budget.Used(); !r.Budget.Spent() || r.Budget.Overdrawn() {
		t.Fatalf("%d bytes are charged", used)
	}
	r.Budget.Charge(16 << 20)
	must(t, finish(stall(t, r.Files, bob, proto.MinFile)))
}

func TestBrokenSpoolFolderIsNotShownToTheSender(t *testing.T) {
	r := filestest.New(t)
	must(t, os.Remove(r.SpoolDir))
	wantError(t, finish(stall(t, r.Files, alice, proto.MinFile)), store.ErrUnavailable)
	open := func() io.Reader { return strings.NewReader(photo) }
	wantError(t, r.Files.Receive(t.Context(), alice, proto.MinFile, proto.MinFile, open, nil), store.ErrUnavailable)
	wantError(t, r.Files.Receive(t.Context(), alice, proto.MinFile+1, proto.MaxFile, open, nil), io.ErrUnexpectedEOF)
}

// BenchmarkUpload is the whole way in: unmask, scan, meta, spool, fsync and claim.
func BenchmarkUpload(b *testing.B) {
	r := filestest.New(b)
	text, piece := message(filestest.Envelope(45<<20)), make([]byte, 384<<10)
	key := [4]byte{1, 2, 3, 4}
	ws.Cipher(text, key, 0)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		u := r.Files.Begin(alice, true)
		for chunk := range slices.Chunk(text, len(piece)) {
			n := copy(piece, chunk)
			ws.Cipher(piece[:n], key, 0)
			_, _ = u.Write(piece[:n])
		}
		m, err := u.End()
		must(b, err)
		must(b, u.Send(b.Context(), m, alice, []proto.ID{bob}))
		u.Close()
		r.Remove(r.Waiting(bob)[0])
		r.Time.Skip(time.Minute)
	}
}
