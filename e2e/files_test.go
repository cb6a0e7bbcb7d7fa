package e2e

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sync/errgroup"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// downloadPath asks for the token of an offer.
func (p phone) downloadPath(offer client.Incoming) string {
	p.t.Helper()
	must(p.t, p.SendJSON(map[string]string{"type": "REQUEST_FILE", "message_id": offer.MessageID}))
	return "/api/v1/file?token=" + p.expect("FILE_TOKEN").Token
}

func (p phone) acknowledge(offer client.Incoming) {
	p.t.Helper()
	must(p.t, p.SendJSON(map[string]string{"type": "FILE_RECEIVED", "message_id": offer.MessageID}))
	p.settle()
}

// awaitEntries waits until a folder of the relay's data has n entries.
func (s *server) awaitEntries(folder string, n int) {
	s.t.Helper()
	servicetest.Eventually(s.t, folder+" has the right number of entries", func() bool {
		entries, err := os.ReadDir(filepath.Join(s.dataDir, folder))
		return err == nil && len(entries) == n
	})
}

// stallUpload sends the first 2 MB of a longer frame.
func (p phone) stallUpload(to proto.ID) {
	p.t.Helper()
	must(p.t, ws.WriteHeader(p.NetConn(), ws.Header{Fin: true, OpCode: ws.OpText, Masked: true, Length: 4 << 20}))
	_, err := io.WriteString(p.NetConn(), `{"type":"SEND_MESSAGE","recipient_id":"`+to.String()+`","envelope":"`+strings.Repeat("x", 2<<20))
	must(p.t, err)
}

func TestGroupFileIsStoredOnceAndDeletedAfterTheLastMember(t *testing.T) {
	s, file := start(t), filestest.Envelope(1<<20)
	a, b, absent := s.newcomer(), s.newcomer(), client.NewIdentity()
	must(t, a.Broadcast([]proto.ID{b.ID, absent.ID}, file, "image"))
	a.tell(b.ID, "behind the file")
	s.awaitEntries("files", 1)

	offer := b.expect("FILE_OFFER")
	b.hear(a.ID, "behind the file")
	if offer.Meta != filestest.Meta || offer.Size != 1<<20 || offer.SenderID != a.ID.String() {
		t.Fatalf("wrong offer: %s", offer.Raw)
	}
	path := b.downloadPath(offer)
	b.acknowledge(offer)
	s.fetch(404, path)

	c := s.join(absent)
	offer = c.expect("FILE_OFFER")
	must(t, c.SendJSON(map[string]string{"type": "REQUEST_PENDING_FILES"}))
	if again := c.expect("FILE_OFFER"); again.MessageID != offer.MessageID {
		t.Fatal("the offer has changed its id")
	}
	if s.fetch(200, c.downloadPath(offer)) != file {
		t.Fatal("wrong bytes")
	}
	c.acknowledge(offer)
	s.awaitEntries("files", 0)
	s.awaitEntries("spool", 0)
}

func TestBrokenOffDownloadResumesAfterACrash(t *testing.T) {
	s, file := start(t, "WK_PLUS=everyone"), filestest.Envelope(12<<20)
	a, b := s.newcomer(), s.newcomer()
	a.tell(b.ID, file)
	path := b.downloadPath(b.expect("FILE_OFFER"))
	response, err := http.Get(s.url + path)
	must(t, err)
	first := make([]byte, 1_234_567)
	_, err = io.ReadFull(response.Body, first)
	must(t, errors.Join(err, response.Body.Close()))

	a.stallUpload(b.ID)
	s.awaitEntries("spool", 1)
	s.crash()
	s.awaitEntries("spool", 0)
	if string(first)+s.fetch(206, path, "Range", "bytes=1234567-") != file {
		t.Fatal("wrong bytes")
	}
}

func TestStalledUploadIsCutOffAndDelaysNobody(t *testing.T) {
	s := startInside(t)
	a, b := s.newcomer(), s.newcomer()
	a.stallUpload(b.ID)
	s.awaitEntries("spool", 1)
	b.quiet()
	s.passUntil(5*time.Second, func() bool {
		entries, _ := os.ReadDir(filepath.Join(s.dataDir, "spool"))
		return len(entries) == 0
	})
	a.ended()
}

func TestRefusedFileCostsNoSocket(t *testing.T) {
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	a.tell(b.ID, filestest.Envelope(proto.MinPlusFile), "still here")
	if refusal := a.expect("ERROR"); !strings.Contains(refusal.Message, "Plus") {
		t.Fatalf("got %s", refusal.Raw)
	}
	b.hear(a.ID, "still here")
	s.awaitEntries("spool", 0)
	if !strings.Contains(s.log.String(), "WK_PLUS=everyone") {
		t.Fatal("the log does not name the setting that raises the limit")
	}
}

func TestLongSpellingOfASmallEnvelopeIsNoFile(t *testing.T) {
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	envelope := strings.Repeat("\x01", proto.MinFile-1) // six bytes each on the wire
	a.tell(b.ID, envelope)
	b.hear(a.ID, envelope)
}

func TestFileWithoutMetaArrivesAsOneMessage(t *testing.T) {
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	history := `["` + strings.Repeat(`é\"😀`, 200_000) + `"]`
	a.tell(b.ID, history)
	b.hear(a.ID, history)
	b.leave()
	s.awaitEntries("files", 0)
}

func TestFilesOnPostgresAndS3(t *testing.T) {
	s := start(t, append(servicetest.Postgres(t).Env(), servicetest.S3(t).Env()...)...)
	a, b, file := s.newcomer(), s.newcomer(), filestest.Envelope(1<<20)
	a.tell(b.ID, file)
	offer := b.expect("FILE_OFFER")
	must(t, b.SendJSON(map[string]string{"type": "REQUEST_PENDING_FILES"}))
	path := b.downloadPath(b.expect("FILE_OFFER"))
	if s.fetch(200, path) != file || s.fetch(206, path, "Range", "bytes=1000-99999") != file[1000:100_000] {
		t.Fatal("wrong bytes")
	}
	b.acknowledge(offer)
	s.fetch(404, path)

	history := "[" + file + "]"
	a.tell(b.ID, history)
	b.hear(a.ID, history)
}

func TestEightLargeFilesPassInConstantMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("moves 720 MB")
	}
	const size = 45 << 20
	s, file := start(t, "WK_PLUS=everyone"), filestest.Envelope(size)
	var transfers errgroup.Group
	phones := make([]phone, 8)
	for i := range phones {
		p := s.newcomer()
		phones[i] = p
		transfers.Go(func() error {
			parts := []string{`{"envelope":"{\"d\":\"`, file[20 : size-20], `\"}","type":"SEND_MESSAGE","recipient_id":"` + p.ID.String() + `"}`}
			length := len(parts[0]) + len(parts[1]) + len(parts[2])
			err := ws.WriteHeader(p.NetConn(), ws.Header{Fin: true, OpCode: ws.OpText, Masked: true, Length: int64(length)})
			for _, part := range parts {
				_, failure := io.Copy(p.NetConn(), io.LimitReader(strings.NewReader(part), size)) // in pieces, sparing a copy
				err = errors.Join(err, failure)
			}
			return err
		})
	}
	must(t, transfers.Wait())
	for _, p := range phones {
		offer := p.expect("FILE_OFFER")
		url := s.url + p.downloadPath(offer)
		transfers.Go(func() error {
			response, err := http.Get(url)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			_, err = io.CopyN(io.Discard, response.Body, offer.Size)
			return err
		})
	}
	must(t, transfers.Wait())
	peak := s.memory("VmHWM")
	t.Logf("peak memory: %d MB", peak>>20)
	if peak > 48<<20 {
		t.Fatal("that is over 48 MB")
	}
}
