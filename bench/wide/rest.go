//go:build linux

package wide

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"wiltkey-relay/googletest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

var (
	web     = http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: width}}
	callers atomic.Uint32
)

// endpoint is a request, and a piece of the answer that it must get.
type endpoint struct {
	name, method, path string
	// text is what the user signs, if anything.
	text func(id string, timestamp int64) []byte
	want string
}

const pushToken = "a-push-token"

var endpointTable = []endpoint{
	{"ping", http.MethodGet, "/ping", nil, `"ok"`},
	{"pow challenge", http.MethodGet, "/api/v1/pow/challenge", nil, `"difficulty":5`},
	{"status", http.MethodGet, "/api/v1/queue/status", proto.QueueStatusText, `"has_payload":false`},
	{"push register", http.MethodPost, "/api/v1/push/register", func(id string, timestamp int64) []byte {
		return proto.PushRegisterText(id, timestamp, pushToken)
	}, `"registered"`},
	{"push withdraw", http.MethodPost, "/api/v1/push/unregister", proto.PushUnregisterText, `"unregistered"`},
	{"entitlement", http.MethodPost, "/api/v1/entitlement", proto.EntitlementText, `"success"`},
	{"integrity ask", http.MethodPost, "/api/v1/integrity/challenge", proto.IntegrityChallengeText, `"expected_nonce"`},
	{"certificate", http.MethodGet, "/api/v1/integrity/query", nil, `"tinkerer"`},
	{"story budget", http.MethodGet, "/api/v1/social/budget", proto.SocialBudgetText, `"bytes_used":0`},
	{"story wipe", http.MethodPost, "/api/v1/social/wipe", proto.SocialWipeText, `"ok"`},
}

// call makes a request from an address of its own, with the fields as its query or its body.
func (t *trial) call(e endpoint, given fields, deviceToken string) ([]byte, error) {
	target, query := url.URL{Scheme: "http", Host: t.node.Addr().String(), Path: e.path}, url.Values{}
	var body bytes.Buffer
	if e.method == http.MethodGet {
		for name, value := range given {
			query.Set(name, fmt.Sprint(value))
		}
		target.RawQuery = query.Encode()
	} else if err := json.NewEncoder(&body).Encode(given); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(t.ctx, e.method, target.String(), &body)
	if err != nil {
		return nil, err
	}
	n := callers.Add(1)
	request.Header.Set("X-Real-Ip", netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}).String())
	request.Header.Set("X-Device-Token", deviceToken)
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode >= http.StatusMultipleChoices || !bytes.Contains(answer, []byte(e.want))) {
		err = fmt.Errorf("got %s %.200s", response.Status, answer)
	}
	return answer, err
}

// signed returns the proof of who, under the names that any endpoint has for it.
func (e endpoint) signed(who *client.Identity) fields {
	id, now := who.ID.String(), time.Now().Unix()
	if e.text == nil {
		return fields{"user_id": id}
	}
	signature := who.Sign(e.text(id, now))
	return fields{
		"id": id, "user_id": id, "pubkey": who.Pubkey(), "timestamp": now, "sig": signature, "signature": signature,
		"token": pushToken, "device_token": who.Token,
	}
}

// endpoints times the small requests. A stand-in's account makes the relay keep push tokens.
func endpoints(t *trial) {
	google, err := googletest.Start(googletest.Options{})
	if err != nil {
		t.fail(err)
		return
	}
	defer google.Close()
	t.check(os.MkdirAll(t.node.DataDir(), 0o700))
	account, err := google.Credentials().Write(t.node.DataDir())
	t.check(err)
	t.node = t.stage.Node(t.folder, append([]string{"FCM_CREDENTIALS_FILE=" + account}, t.env...)...)
	t.start()

	// Each call has a user of its own, or a repeated one would find nothing to write.
	users := t.enrol(identities(t.lanes * t.each))
	for _, e := range endpointTable {
		proofs := make([]fields, len(users))
		for i, who := range users {
			proofs[i] = e.signed(who)
		}
		t.measure(step{name: e.name, lanes: t.lanes, each: t.each}, func(lane, i int) error {
			_, err := t.call(e, proofs[lane*t.each+i], users[lane*t.each+i].Token)
			return err
		})
	}
}

// posts times mail that comes with a voucher, and the polls that then find it.
func posts(t *trial) {
	t.start()
	users, envelope := t.enrol(identities(t.lanes)), t.envelope()
	t.measure(step{name: "post", lanes: t.lanes, each: t.each, size: t.size}, func(lane, _ int) error {
		return t.node.Post(t.ctx, users[lane], envelope)
	})
	poll := endpoint{"status", http.MethodGet, "/api/v1/queue/status", proto.QueueStatusText, `"has_payload":true`}
	t.measure(step{name: poll.name, lanes: t.lanes, each: 100}, func(lane, _ int) error {
		_, err := t.call(poll, poll.signed(users[lane]), users[lane].Token)
		return err
	})
	t.collect(users)
}

// postsWithWork makes few posts, since each proof takes the load a million hashes.
func postsWithWork(t *trial) {
	t.start()
	users, envelope, bodies := identities(t.lanes), t.envelope(), make([]fields, t.lanes)
	t.together(t.lanes, func(lane int) error {
		var work client.Incoming
		answer, err := t.call(endpoint{method: http.MethodGet, path: "/api/v1/pow/challenge"}, nil, "")
		if err = cmp.Or(err, json.Unmarshal(answer, &work)); err != nil {
			return err
		}
		bodies[lane] = fields{
			"recipient_id": users[lane].ID.String(), "envelope": envelope,
			"challenge": work.Challenge, "nonce": client.SolveWork(work.Challenge, envelope, work.Difficulty),
		}
		return nil
	})
	t.measure(step{name: "post", lanes: t.lanes, each: 1}, func(lane, _ int) error {
		_, err := t.call(endpoint{method: http.MethodPost, path: "/api/v1/queue/post", want: `"Accepted"`}, bodies[lane], "")
		return err
	})
	t.collect(users)
}

// collect checks that the posts have arrived.
func (t *trial) collect(users []*client.Identity) {
	phones := t.online(users)
	t.together(len(phones), func(lane int) (err error) {
		if t.size < proto.MinFile {
			return phones[lane].receive(t.each, t.envelope())
		}
		for i := 0; i < t.each && err == nil; i++ {
			_, err = phones[lane].offer(t.size)
		}
		return err
	})
}
