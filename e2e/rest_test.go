package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// call makes a request, which must get this status, and returns the answer's body. headers are
// names and values in turn.
func (s *server) call(status int, method, path string, body io.Reader, headers ...string) string {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, body)
	must(s.t, err)
	request.Close = true
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.t, err)
	if response.StatusCode != status {
		s.t.Fatalf("%s %.40s: want %d, got %s %.200s", method, path, status, response.Status, answer)
	}
	return string(answer)
}

func (s *server) fetch(status int, path string, headers ...string) string {
	s.t.Helper()
	return s.call(status, http.MethodGet, path, nil, headers...)
}

// postMail sends a chunked post, whose proof comes behind its envelope.
func (s *server) postMail(status int, to proto.ID, envelope, protection, proof string) {
	s.t.Helper()
	quoted, err := json.Marshal(envelope)
	must(s.t, err)
	body := io.MultiReader(strings.NewReader(fmt.Sprintf(`{"envelope":%s,"recipient_id":"%s",%s}`, quoted, to, proof)))
	s.call(status, http.MethodPost, "/api/v1/queue/post", body, "X-Wiltkey-Spam-Protection", protection, "Expect", "100-continue")
}

func voucherFor(sender proto.ID, recipient *client.Identity, expiry int64) string {
	return fmt.Sprintf(`"voucher":{"recipient_public_key":%q,"sender_key_hash":"%s","expiry":%d,"signature":%q}`,
		recipient.Pubkey(), sender, expiry, recipient.Sign(proto.VoucherText(sender.String(), expiry)))
}

func (s *server) workChallenge() (work client.Incoming) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.fetch(200, "/api/v1/pow/challenge")), &work))
	return work
}

func TestAcceptedPostsSurviveACrashInOrder(t *testing.T) {
	s, to, from := start(t), client.NewIdentity(), proto.ID{1}
	work, file := s.workChallenge(), filestest.Envelope(1<<20)
	nonce := client.SolveWork(work.Challenge, "worked", work.Difficulty)
	s.postMail(202, to.ID, "worked", "pow", fmt.Sprintf(`"challenge":%q,"nonce":%d`, work.Challenge, nonce))
	voucher := voucherFor(from, to, time.Now().Unix()+600)
	s.postMail(202, to.ID, file, "voucher", voucher)
	s.crash()
	s.postMail(400, to.ID, "again", "voucher", voucher)

	p := s.join(to)
	if m := p.expect("NEW_MESSAGE"); m.Envelope != "worked" || m.SenderID != "offline_queue_router" {
		t.Fatalf("got %s", m.Raw)
	}
	offer := p.expect("FILE_OFFER")
	if offer.SenderID != from.String() || offer.ContentType != "file" || s.fetch(200, p.downloadPath(offer)) != file {
		t.Fatalf("wrong file behind %s", offer.Raw)
	}
	p.quiet()
}

func TestPostWithFailedWorkLeavesNothing(t *testing.T) {
	s := start(t)
	p := s.newcomer()
	for range 3 {
		s.postMail(400, p.ID, filestest.Envelope(1<<20), "pow", fmt.Sprintf(`"challenge":%q,"nonce":0`, s.workChallenge().Challenge))
	}
	s.fetch(403, "/api/v1/pow/challenge")
	p.quiet()
	s.awaitEntries("spool", 0)
	s.awaitEntries("files", 0)
}

func TestFullStorageRefusesAPostAndSparesItsVoucher(t *testing.T) {
	s, to := start(t, "WK_MAX_STORAGE=2MB"), client.NewIdentity()
	voucher := voucherFor(proto.ID{1}, to, time.Now().Unix()+600)
	s.postMail(507, to.ID, filestest.Envelope(3<<20), "voucher", voucher)
	s.postMail(202, to.ID, "small", "voucher", voucher)
}

func TestPhoneWithASlowClockIsToldSoAndNotBanned(t *testing.T) {
	s := startInside(t)
	p := s.newcomer()
	status := func(code int, skew int64) string {
		stamp := s.clock.Now().Unix() + skew
		return s.fetch(code, fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s",
			p.ID, p.Pubkey(), stamp, p.Sign(proto.QueueStatusText(p.ID.String(), stamp))), "X-Device-Token", p.Token)
	}
	for range 5 {
		if refusal := status(400, -109); !strings.Contains(refusal, "109 s behind") {
			t.Fatalf("got %s", refusal)
		}
	}
	status(200, 0)
}
