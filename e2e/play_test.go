package e2e

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"wiltkey-relay/googletest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/sqldb"
)

type jsonFields = map[string]any

// playRelay is the built binary with a stand-in for Google.
type playRelay struct {
	*server
	google *googletest.Server
	// from is the address of REST calls; each has its own if it is empty.
	from string
}

func startWithGoogle(t *testing.T, settings ...string) playRelay {
	t.Helper()
	google, err := googletest.Start(googletest.Options{})
	must(t, err)
	t.Cleanup(func() {
		google.Close()
		if violations := google.Violations(); len(violations) > 0 {
			t.Errorf("Google saw %q", violations)
		}
	})
	path, err := google.Credentials().Write(t.TempDir())
	must(t, err)
	return playRelay{server: start(t, append(settings, "PLAY_CREDENTIALS_FILE="+path, "FCM_CREDENTIALS_FILE="+path)...), google: google}
}

// playAnswer is any answer of these endpoints.
type playAnswer struct {
	UserID        string `json:"user_id"`
	ClientType    string `json:"client_type"`
	IssuedAt      int64  `json:"issued_at"`
	ExpiresAt     int64  `json:"expires_at"`
	Signature     string `json:"relay_signature"`
	ExpectedNonce string `json:"expected_nonce"`
	BytesUsed     int64  `json:"bytes_used"`
	MaxBytes      int64  `json:"max_bytes"`
	IsPlus        bool   `json:"is_plus"`
}

func (r playRelay) ask(status int, method, path string, body []byte) (answer playAnswer) {
	r.t.Helper()
	if r.from == "" {
		r.from = freshAddress()
	}
	must(r.t, json.Unmarshal([]byte(r.call(status, method, "/api/v1/"+path, bytes.NewReader(body), "X-Real-IP", r.from)), &answer))
	return answer
}

// signedBody spells id and signature both ways, to suit every endpoint.
func (r playRelay) signedBody(who *client.Identity, text func(string, int64) []byte, more jsonFields) []byte {
	id, now := who.ID.String(), time.Now().Unix()
	signature := who.Sign(text(id, now))
	fields := jsonFields{"id": id, "user_id": id, "pubkey": who.Pubkey(), "timestamp": now, "sig": signature, "signature": signature, "device_token": who.Token}
	maps.Copy(fields, more)
	body, err := json.Marshal(fields)
	must(r.t, err)
	return body
}

func (r playRelay) redeem(status int, who *client.Identity, token string) playAnswer {
	r.t.Helper()
	return r.ask(status, http.MethodPost, "entitlement", r.signedBody(who, proto.EntitlementText, jsonFields{"purchase_token": token}))
}

func (r playRelay) nonce(who *client.Identity) []byte {
	r.t.Helper()
	answer := r.ask(200, http.MethodPost, "integrity/challenge", r.signedBody(who, proto.IntegrityChallengeText, nil))
	nonce, err := base64.URLEncoding.DecodeString(answer.ExpectedNonce)
	must(r.t, err)
	return nonce
}

func (r playRelay) attest(status int, who *client.Identity, verdict googletest.Verdict) playAnswer {
	r.t.Helper()
	token := r.google.IntegrityToken(verdict)
	text := func(id string, now int64) []byte { return proto.IntegrityAttestText(id, now, token) }
	return r.ask(status, http.MethodPost, "integrity/attest", r.signedBody(who, text, jsonFields{"integrity_token": token}))
}

func (r playRelay) certificate(who *client.Identity) playAnswer {
	r.t.Helper()
	return r.ask(200, http.MethodGet, "integrity/query?userId="+who.ID.String(), nil)
}

func (r playRelay) budget(status int, who *client.Identity) playAnswer {
	r.t.Helper()
	now := time.Now().Unix()
	return r.ask(status, http.MethodGet, fmt.Sprintf("social/budget?user_id=%s&pubkey=%s&timestamp=%d&sig=%s",
		who.ID, who.Pubkey(), now, who.Sign(proto.SocialBudgetText(who.ID.String(), now))), nil)
}

// sleeper is an absent user who has registered a push token.
func (r playRelay) sleeper(token string) *client.Identity {
	r.t.Helper()
	p := r.newcomer()
	p.leave()
	text := func(id string, now int64) []byte { return proto.PushRegisterText(id, now, token) }
	r.ask(200, http.MethodPost, "push/register", r.signedBody(p.Identity, text, jsonFields{"token": token}))
	return p.Identity
}

func (r playRelay) awaitPushes(n int) []googletest.Push {
	r.t.Helper()
	servicetest.Eventually(r.t, "the pushes arrive", func() bool { return len(r.google.Pushes()) >= n })
	return r.google.Pushes()
}

func (r playRelay) sell(token string, term time.Duration) time.Time {
	expires := time.Now().Add(term).Truncate(time.Second)
	r.google.SetSubscription(token, googletest.Plus(googletest.Active, expires))
	return expires
}

// sendsPlusFile tells whether the socket may send 5 MB.
func (p phone) sendsPlusFile() bool {
	p.t.Helper()
	p.tell(p.ID, `{"d":"`+strings.Repeat("A", proto.MinPlusFile)+`"}`)
	m, err := p.Next(patience)
	must(p.t, err)
	if m.Type != "FILE_OFFER" && !strings.Contains(m.Message, "needs Plus") {
		p.t.Fatalf("got %.200s", m.Raw)
	}
	return m.Type == "FILE_OFFER"
}

func TestPurchaseReachesOpenSocketsMovesAndExpires(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	a, b := r.newcomer(), r.newcomer()
	if a.sendsPlusFile() {
		t.Fatal("Plus without a purchase")
	}
	expires := r.sell("bought", 100*time.Hour)
	if got := r.redeem(200, a.Identity, "bought").ExpiresAt; got != expires.Unix() || !a.sendsPlusFile() {
		t.Fatalf("no Plus on the open socket; it expires at %d", got)
	}
	b.tell(a.ID, `{"d":"`+strings.Repeat("A", proto.MinFile)+`"}`)
	if hold := time.Until(time.Unix(a.expect("FILE_OFFER").ExpiresAt, 0)); hold < 71*time.Hour {
		t.Fatalf("the buyer's mail is held for %v", hold)
	}
	r.redeem(200, b.Identity, "bought")
	if a.sendsPlusFile() || !b.sendsPlusFile() {
		t.Fatal("the purchase did not move to the latest identity")
	}

	expires = r.sell("bought", 3*time.Second)
	r.redeem(200, b.Identity, "bought")
	servicetest.Eventually(t, "the purchase expires", func() bool { return !time.Now().Before(expires.Add(100 * time.Millisecond)) })
	if b.sendsPlusFile() {
		t.Fatal("Plus outlasted its purchase")
	}
}

func TestEntitlementWithoutACheck(t *testing.T) {
	t.Parallel()
	free := startWithGoogle(t, "WK_PLUS=everyone")
	for _, c := range []struct {
		r      playRelay
		status int
	}{{playRelay{server: start(t)}, 503}, {playRelay{server: start(t, "WK_PLUS=everyone")}, 200}, {free, 200}} {
		who := client.NewIdentity()
		if expires := c.r.redeem(c.status, who, "never sold").ExpiresAt; expires > time.Now().Unix() != (c.status == 200) {
			t.Errorf("a %d that expires at %d", c.status, expires)
		}
		c.r.ask(400, http.MethodPost, "entitlement", c.r.signedBody(who, proto.EntitlementText, jsonFields{"signature": nil}))
		c.r.operate("block", who.ID.String())
		c.r.redeem(403, who, "never sold")
	}
}

func TestEverySubscriptionState(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	for state, status := range map[googletest.State]int{
		googletest.Active: 200, googletest.InGracePeriod: 200, googletest.Canceled: 200,
		googletest.Unspecified: 402, googletest.Pending: 402, googletest.Paused: 402,
		googletest.OnHold: 402, googletest.Expired: 402, googletest.PendingCanceled: 402,
	} {
		who := client.NewIdentity()
		r.sell(string(state), time.Hour)
		r.redeem(200, who, string(state))
		r.google.SetSubscription(string(state), googletest.Plus(state, time.Now().Add(time.Hour)))
		if r.redeem(status, who, string(state)); r.budget(200, who).IsPlus != (status == 200) {
			t.Errorf("%s: wrong standing", state)
		}
	}
	r.redeem(402, client.NewIdentity(), "never sold")
	r.redeem(400, client.NewIdentity(), "")
}

func TestLinkedPurchaseRevokesForGood(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	for _, successor := range []struct {
		state  googletest.State
		status int
	}{{googletest.Active, 200}, {googletest.OnHold, 402}} {
		a, old := r.newcomer(), "before "+string(successor.state)
		r.sell(old, time.Hour)
		r.redeem(200, a.Identity, old)
		next := googletest.Plus(successor.state, time.Now().Add(time.Hour))
		next.LinkedToken = old
		r.google.SetSubscription("next", next)
		r.redeem(successor.status, client.NewIdentity(), "next")
		if r.redeem(402, a.Identity, old); a.sendsPlusFile() {
			t.Fatal("a replaced purchase still gives Plus")
		}
	}
}

func TestGoogleFaultsGrantAndRevokeNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]googletest.Fault{
		"401": googletest.Status(401), "500": googletest.Status(500), "no JSON": googletest.NotJSON(),
		"429 in seconds": googletest.Throttle(time.Hour), "429 with a date": googletest.ThrottleUntil(time.Now().Add(time.Hour)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, buyer, other := startWithGoogle(t), client.NewIdentity(), client.NewIdentity()
			r.sell("secret-purchase", time.Hour)
			r.redeem(200, buyer, "secret-purchase")
			r.google.Always(googletest.Publisher, fault)
			r.google.Always(googletest.Integrity, fault)
			r.redeem(503, other, "secret-purchase")
			r.attest(503, other, r.google.Genuine(r.nonce(other)))
			if !r.budget(200, buyer).IsPlus || r.budget(200, other).IsPlus || r.certificate(other).ClientType != "tinkerer" {
				t.Error("a fault changed a standing")
			}
			if log := r.log.String(); strings.Contains(log, "secret-purchase") || strings.Contains(log, other.ID.String()) {
				t.Error("the log names a token or a user")
			}
		})
	}
}

func TestCertificateVerifiesWithThePublishedKeyAfterARestart(t *testing.T) {
	t.Parallel()
	r, plain, buyer := startWithGoogle(t), client.NewIdentity(), client.NewIdentity()
	before := r.attest(200, plain, r.google.Genuine(r.nonce(plain)))
	r.crash()
	r.sell("bought", time.Hour)
	r.redeem(200, buyer, "bought")
	after := r.attest(200, buyer, r.google.Genuine(r.nonce(buyer)))

	printed, err := r.command("key").Output()
	must(t, err)
	key, err := hex.DecodeString(strings.TrimSpace(string(printed)))
	must(t, err)
	for clientType, c := range map[string]playAnswer{"play_official": r.certificate(plain), "play_plus": r.certificate(buyer)} {
		signature, err := hex.DecodeString(c.Signature)
		must(t, err)
		text := fmt.Sprintf("WILTKEY_ATTESTATION:%s:%s:%d:%d", c.UserID, clientType, c.IssuedAt, c.ExpiresAt)
		if !ed25519.Verify(key, []byte(text), signature) || c.ExpiresAt-c.IssuedAt != 7*24*3600 || c != before && c != after {
			t.Errorf("bad certificate: %+v", c)
		}
	}
}

func TestBadVerdictsAreNotCertified(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	for name, spoil := range map[string]func(*googletest.Verdict){
		"foreign nonce":   func(v *googletest.Verdict) { *v = r.google.Genuine(r.nonce(client.NewIdentity())) },
		"basic only":      func(v *googletest.Verdict) { v.Device = []string{"MEETS_BASIC_INTEGRITY"} },
		"no device":       func(v *googletest.Verdict) { v.Device = nil },
		"another package": func(v *googletest.Verdict) { v.AppPackage = "org.example.other" },
		"stale":           func(v *googletest.Verdict) { v.At = v.At.Add(-24 * time.Hour) },
	} {
		who := client.NewIdentity()
		verdict := r.google.Genuine(r.nonce(who))
		spoil(&verdict)
		if r.attest(403, who, verdict); r.certificate(who).ClientType != "tinkerer" {
			t.Errorf("%s is certified", name)
		}
	}
	who := client.NewIdentity()
	replayed := r.google.Genuine(r.nonce(who))
	r.attest(200, who, replayed)
	r.attest(400, who, replayed)
	r.nonce(who)
	r.attest(403, who, replayed)
}

func TestIntegrityQuotaIsRationed(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t, "WK_HTTP_RATE_PER_MIN=1000")
	try := func(r playRelay, status int, who *client.Identity) {
		t.Helper()
		r.attest(status, who, r.google.Genuine(r.nonce(who)))
	}
	one, crowd := client.NewIdentity(), r
	for range 6 {
		try(r, 200, one)
	}
	try(r, 429, one)
	crowd.from = freshAddress()
	for range 30 {
		try(crowd, 200, client.NewIdentity())
	}
	try(crowd, 429, client.NewIdentity())
	for range 100 - 36 {
		try(r, 200, client.NewIdentity())
	}
	try(r, 503, client.NewIdentity())
	try(r, 200, r.newcomer().Identity)
	if calls := r.google.Count(googletest.Integrity); calls != 101 {
		t.Fatalf("Google had %d calls", calls)
	}
}

func TestBarredIdentityGetsNothingFromPlay(t *testing.T) {
	t.Parallel()
	r, who := startWithGoogle(t), client.NewIdentity()
	r.attest(200, who, r.google.Genuine(r.nonce(who)))
	must(t, r.signal(syscall.SIGTERM))
	db, err := sqldb.OpenSQLite(t.Context(), filepath.Join(r.dataDir, "relay.db"), sqldb.Options{})
	must(t, err)
	_, err = db.Decide(t.Context(), who.ID, store.Barred, true)
	must(t, err)
	must(t, db.Close())
	r.run()

	r.sell("bought", time.Hour)
	r.redeem(403, who, "bought")
	r.ask(403, http.MethodPost, "integrity/challenge", r.signedBody(who, proto.IntegrityChallengeText, nil))
	r.attest(403, who, r.google.Genuine(nil))
	r.budget(403, who)
	if r.certificate(who).ClientType != "tinkerer" || r.google.Count(googletest.Publisher) != 0 {
		t.Fatal("the bar did not hold")
	}
}

func TestPushIsPacedAndBlind(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	a, away, quiet, last := r.newcomer(), r.sleeper("away"), r.sleeper("quiet"), r.sleeper("last")
	must(t, a.Send(quiet.ID, "read", "receipt"))
	a.tell(away.ID, numbered(20, 1)...)
	if push := r.awaitPushes(1)[0]; push.Token != "away" || len(push.Data) != 0 {
		t.Fatalf("got %+v", push)
	}
	a.tell(away.ID, "again")
	for i := range 2 {
		must(t, a.Send(away.ID, "help", "emergency_chat"))
		if push := r.awaitPushes(2 + i)[1+i]; !maps.Equal(push.Data, map[string]string{"content_type": "emergency_chat"}) {
			t.Fatalf("got %+v", push)
		}
	}
	r.ask(200, http.MethodPost, "push/unregister", r.signedBody(quiet, proto.PushUnregisterText, nil))
	a.tell(quiet.ID, "unheard")
	r.google.Script(googletest.FCM, googletest.Throttle(time.Second))
	a.tell(last.ID, "retried")
	if pushes := r.awaitPushes(4); len(pushes) != 4 || pushes[3].Token != "last" {
		t.Fatalf("got %+v", pushes)
	}
}

func TestPushNamesTheSenderIfAsked(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t, "WK_PUSH_SENDER=true")
	a := r.newcomer()
	a.tell(r.sleeper("away").ID, "hello")
	if push := r.awaitPushes(1)[0]; !maps.Equal(push.Data, map[string]string{"sender_id": a.ID.String(), "content_type": "text"}) {
		t.Fatalf("got %+v", push)
	}
}

func TestMailThatIsUnconfirmedAtSigtermIsPushed(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	silent := r.join(r.sleeper("silent"))
	r.newcomer().tell(silent.ID, "hello")
	must(t, r.signal(syscall.SIGTERM))
	if pushes := r.google.Pushes(); len(pushes) != 1 || pushes[0].Token != "silent" {
		t.Fatalf("got %+v", pushes)
	}
}

func TestChatGoesOnWhileGoogleHangs(t *testing.T) {
	t.Parallel()
	r := startWithGoogle(t)
	a, b, away := r.newcomer(), r.newcomer(), r.sleeper("away")
	r.google.Always(googletest.FCM, googletest.Hang())
	r.google.Always(googletest.Publisher, googletest.Hang())
	claim := r.signedBody(a.Identity, proto.EntitlementText, jsonFields{"purchase_token": "bought"})
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if response, err := http.Post(r.url+"/api/v1/entitlement", "application/json", bytes.NewReader(claim)); err == nil {
			response.Body.Close()
		}
	}()
	a.tell(away.ID, "wake up")
	servicetest.Eventually(t, "both calls hang", func() bool {
		return r.google.Count(googletest.FCM) > 0 && r.google.Count(googletest.Publisher) > 0
	})
	a.tell(b.ID, numbered(100, 256)...)
	b.hear(a.ID, numbered(100, 256)...)
	r.join(away).hear(a.ID, "wake up")
	select {
	case <-answered:
		t.Fatal("the chat waited for Google")
	default:
	}
	must(t, r.signal(syscall.SIGTERM))
	<-answered
}

func TestUnusableCredentialsStopTheStart(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "account.json")
	must(t, os.WriteFile(path, []byte(`{"type":"service_account"}`), 0o600))
	for _, setting := range []string{"PLAY_CREDENTIALS_FILE", "INTEGRITY_CREDENTIALS_FILE", "FCM_CREDENTIALS_FILE"} {
		out, err := prepare(t, setting+"="+path).command().CombinedOutput()
		if err == nil || !bytes.Contains(out, []byte(setting)) {
			t.Errorf("%s: %v, %s", setting, err, out)
		}
	}
}

func TestPlayHoldsAcrossNodes(t *testing.T) {
	t.Parallel()
	back := startBackEnd(t, servicetest.Redis(t))
	one := startWithGoogle(t, back.settings()...)
	credentials := slices.DeleteFunc(slices.Clone(one.env), func(setting string) bool { return !strings.Contains(setting, "_CREDENTIALS_FILE=") })
	other := playRelay{server: start(t, append(back.settings(), credentials...)...), google: one.google}

	a := other.newcomer()
	one.sell("bought", time.Hour)
	one.redeem(200, a.Identity, "bought")
	servicetest.Eventually(t, "Plus reaches the other node's socket", a.sendsPlusFile)
	if c := other.attest(200, a.Identity, one.google.Genuine(one.nonce(a.Identity))); c != one.certificate(a.Identity) {
		t.Fatal("the nodes disagree on a certificate")
	}
	story := strings.Repeat("A", proto.MinPlusFile)
	a.postStory(story)
	if feed := one.newcomer().feedOf(a.ID); len(feed) != 1 || feed[0].Ciphertext != story {
		t.Fatalf("the other node served %d stories", len(feed))
	}
	one.redeem(200, client.NewIdentity(), "bought")
	servicetest.Eventually(t, "Plus leaves the other node's socket", func() bool { return !a.sendsPlusFile() })
}
