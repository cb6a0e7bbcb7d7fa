package sidecar

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store"
)

const byVoucher = protectionHeader + ": Voucher"

var friend = proto.ID{7}

// vouched is a post whose voucher comes last, and lasts for life seconds.
func (r *rig) vouched(to *client.Identity, life int64, envelope string) string {
	expiry := r.Time.Now().Unix() + life
	return postOf(to.ID, envelope, fmt.Sprintf(`"voucher":{"recipient_public_key":%q,"sender_key_hash":"%s","expiry":%d,"signature":%q}`,
		to.Pubkey(), friend, expiry, to.Sign(proto.VoucherText(friend.String(), expiry))))
}

func postOf(to proto.ID, envelope, proof string) string {
	quoted, _ := json.Marshal(envelope)
	return fmt.Sprintf(`{"envelope":%s,"recipient_id":"%s",%s}`, quoted, to, proof)
}

func (r *rig) post(status int, body string, headers ...string) answer {
	r.t.Helper()
	return r.do(status, http.MethodPost, postPath, body, headers...)
}

func (r *rig) wantNoFailure() {
	r.t.Helper()
	r.post(400, postOf(friend, "x", `"nonce":0`))
	r.post(400, postOf(friend, "x", `"nonce":0`))
	r.get(200, "/api/v1/pow/challenge")
}

func (r *rig) challenge() string {
	var work struct{ Challenge string }
	must(r.t, json.Unmarshal([]byte(r.get(200, "/api/v1/pow/challenge").body), &work))
	return work.Challenge
}

func TestWorkCoversTheDecodedEnvelope(t *testing.T) {
	r := start(t, nil)
	// Solved ahead, since that takes a million hashes of an envelope that is long enough for the disk.
	const challenge, nonce = "000102030405060708090A0B0C0D0E0F", 1576394
	envelope := strings.Repeat("é\"\n", 600)
	issue := func() {
		raw, _ := hex.DecodeString(challenge)
		r.Counter.Set(t.Context(), challengeKey(raw), 1, challengeLife)
	}
	proof := fmt.Sprintf(`"challenge":%q,"nonce":%d`, challenge, nonce)

	issue()
	r.post(400, postOf(friend, envelope+".", proof)).wantText(t, "proof of work is wrong")
	issue()
	r.post(202, postOf(friend, envelope, proof))
	r.post(400, postOf(friend, envelope, proof)).wantText(t, "used")
	issue() // a post of unknown length takes the spool
	r.dial().say(head(http.MethodPost, postPath, inChunks) + chunk(postOf(friend, envelope, proof)) + chunk("")).expect(202)
	mail := r.Waiting(friend)
	for _, letter := range mail {
		if letter.Sender != proto.Anonymous || string(letter.Envelope.AppendDecoded(nil)) != envelope {
			t.Fatalf("wrong letter: %+v", letter)
		}
	}
	if len(mail) != 2 {
		t.Fatalf("%d letters", len(mail))
	}
	r.AwaitEmpty()
}

func TestFailedWorkLeavesNothingAndBans(t *testing.T) {
	r := start(t, nil)
	late := r.challenge()
	r.Time.Skip(challengeLife)
	r.post(400, postOf(friend, "x", fmt.Sprintf(`"challenge":%q,"nonce":0`, late))).wantText(t, "expired")
	r.post(403, postOf(friend, filestest.Envelope(proto.MinPlusFile), `"nonce":0`)).wantText(t, "Plus")
	for range 3 {
		r.post(400, postOf(friend, filestest.Envelope(proto.MinFile), fmt.Sprintf(`"challenge":%q,"nonce":0`, r.challenge())))
	}
	r.AwaitEmpty()
	if len(r.Waiting(friend)) != 0 {
		t.Fatal("a failed post was delivered")
	}
	r.get(403, "/api/v1/pow/challenge")
	r.get(429, "/api/v1/queue/status")
	r.get(200, "/ping")
	r.get(200, "/api/v1/pow/challenge", "X-Forwarded-For: 192.0.2.1")
	r.Time.Skip(5 * time.Minute)
	r.get(200, "/api/v1/pow/challenge")
}

func TestVoucherIsSpentOnceAndOnlyByAStoredPost(t *testing.T) {
	r, to := start(t, nil), client.NewIdentity()
	post := r.vouched(to, 600, "hi")
	must(t, r.DB.Block(t.Context(), r.Time.Now().Unix()+60, to.ID))
	r.post(423, post, byVoucher)
	must(t, r.DB.Unblock(t.Context(), to.ID))
	bar := func(holds bool) {
		_, err := r.DB.Decide(t.Context(), friend, store.Barred, holds)
		must(t, err)
	}
	bar(true)
	r.post(403, post, byVoucher)
	bar(false)
	r.post(403, strings.Replace(post, "hi", strings.Repeat("x", proto.MinPlusFile), 1), byVoucher)

	var racers sync.WaitGroup
	for range 8 {
		w := r.dial()
		racers.Go(func() {
			_, _ = fmt.Fprint(w, head(http.MethodPost, postPath, byVoucher, length(len(post))), post)
			_, _ = w.in.ReadByte()
		})
	}
	racers.Wait()
	if mail := r.Waiting(to.ID); len(mail) != 1 || mail[0].Sender != friend {
		t.Fatalf("wrong mail: %+v", mail)
	}
	r.post(400, r.vouched(to, 0, "hi"), byVoucher).wantText(t, "expired")
	r.post(400, r.vouched(to, 91*86400, "hi"), byVoucher).wantText(t, "90 days")
	r.post(400, post, protectionHeader+": captcha").wantText(t, "pow or voucher")
	r.post(400, post[:len(post)-1], byVoucher).wantText(t, "JSON")
	r.wantNoFailure()
	r.AwaitEmpty()
}

// failedRefunds is a store that goes down in mid-post, before or after it has made the refund.
type failedRefunds struct {
	store.Vouchers
	made bool
}

func (f failedRefunds) Refund(ctx context.Context, voucher [32]byte) error {
	if f.made {
		_ = f.Vouchers.Refund(ctx, voucher)
	}
	return store.ErrUnavailable
}

func TestVoucherWorksOnceAfterAFailedRefund(t *testing.T) {
	for _, made := range []bool{false, true} {
		r, to := start(t, nil), client.NewIdentity()
		r.server.opts.Vouchers = failedRefunds{r.DB, made}
		post := r.vouched(to, 600, "hi")
		must(t, r.DB.Block(t.Context(), r.Time.Now().Unix()+60, to.ID))
		r.post(423, post, byVoucher)
		r.post(423, post, byVoucher)
		must(t, r.DB.Unblock(t.Context(), to.ID))
		r.post(202, post, byVoucher)
		r.post(400, post, byVoucher).wantText(t, "has been used")
	}
}

func TestStatus(t *testing.T) {
	r := start(t, nil)
	who := r.enrol()
	path := func(skew int64) string {
		stamp := r.Time.Now().Unix() + skew
		return fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s",
			who.ID, who.Pubkey(), stamp, who.Sign(proto.QueueStatusText(who.ID.String(), stamp)))
	}
	token := "x-device-token: " + who.Token
	r.get(200, path(0), token).wantText(t, `{"has_payload":false,"blocked":false}`)
	r.post(202, r.vouched(who, 600, "hi"), byVoucher)
	must(t, r.DB.Block(t.Context(), r.Time.Now().Unix()+60, who.ID))
	r.get(200, path(-55), token).wantText(t, `{"has_payload":true,"blocked":true}`)
	for range 3 {
		r.get(400, path(-109), token).wantText(t, "s behind the relay's clock")
		r.get(400, path(109), token).wantText(t, "s ahead of the relay's clock")
		r.get(403, path(0)).wantText(t, "device_token_required")
		r.get(403, path(0), "X-Device-Token: 00").wantText(t, "device_token_invalid")
	}
	r.get(400, strings.Replace(path(0), who.ID.String(), friend.String(), 1), token, "X-Real-IP: 192.0.2.1")
	r.wantNoFailure()
}

// offer posts a file, and returns the path of its download.
func (r *rig) offer(envelope string) (string, store.Letter) {
	to := client.NewIdentity()
	r.post(202, r.vouched(to, 600, envelope), byVoucher)
	letter := r.Waiting(to.ID)[0]
	grant, err := r.Files.Grant(r.t.Context(), to.ID, []byte(letter.MessageID.String()))
	must(r.t, err)
	return "/api/v1/file?token=" + grant.Token, letter
}

func TestDownloadRanges(t *testing.T) {
	const size = 600_000
	r, file := start(t, nil), filestest.Envelope(size)
	path, letter := r.offer(file)
	w := r.dial() // all on one connection, so that a wrong length shows
	whole := w.say(head(http.MethodHead, path)).hear(http.MethodHead, 200)
	if whole.Get("Content-Length") != fmt.Sprint(size) || whole.Get("Content-Type") != "application/octet-stream" {
		t.Fatalf("wrong head: %v", whole.Header)
	}
	for _, c := range []struct {
		header      string
		status      int
		first, last int
	}{
		{"Range: bytes=0-0", 206, 0, 0},
		{"Range: bytes=100-", 206, 100, size - 1},
		{"Range: bytes=7-300000", 206, 7, 300000},
		{"Range: bytes=-9", 206, size - 9, size - 1},
		{"Range: bytes=599990-99999999", 206, 599990, size - 1},
		{"Range: bytes=5-\r\nIf-Range: " + whole.Get("ETag"), 206, 5, size - 1},
		{"Range: bytes=5-\r\nIf-Range: \"other\"", 200, 0, size - 1},
		{"Range: bytes=0-1,5-6", 200, 0, size - 1},
		{"Range: lines=1-2", 200, 0, size - 1},
	} {
		got := w.say(head(http.MethodGet, path, c.header)).expect(c.status)
		if got.body != file[c.first:c.last+1] || c.status == 206 && got.Get("Content-Range") != fmt.Sprintf("bytes %d-%d/%d", c.first, c.last, size) {
			t.Errorf("%q gave %d bytes and %v", c.header, len(got.body), got.Header)
		}
	}
	if got := r.get(416, path, "Range: bytes=600000-"); got.Get("Content-Range") != "bytes */600000" {
		t.Errorf("wrong head: %v", got.Header)
	}
	r.Remove(letter)
	r.get(404, path)
	r.AwaitEmpty()
}

func TestOnlyGoodTokensAreFree(t *testing.T) {
	r := start(t, nil)
	path, _ := r.offer(filestest.Envelope(proto.MinFile))
	for range 59 {
		r.get(403, path+"00")
	}
	if r.get(429, "/api/v1/file").Get("Retry-After") == "" {
		t.Fatal("no Retry-After")
	}
	for range 3 {
		r.server.opts.Guard.Fail(t.Context(), r.server.opts.Resolver.Hash(netip.MustParseAddr("127.0.0.1")))
	}
	r.get(200, path)
}
