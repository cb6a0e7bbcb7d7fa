package googletest

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2/jws" //nolint:staticcheck // package jwt cannot write wrong times
)

func start(t *testing.T) *Server {
	t.Helper()
	s, err := Start(Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// post returns the reply's status, and its access token if it has one.
func post(t *testing.T, target, contentType, bearer, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, target, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	req.Header = http.Header{"Content-Type": {contentType}, "Authorization": {"Bearer " + bearer}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	var reply struct {
		Token string `json:"access_token"`
	}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, reply.Token
}

func signIn(t *testing.T, s *Server, change func(*jws.ClaimSet)) (bearer string) {
	t.Helper()
	block, _ := pem.Decode([]byte(s.key.pem))
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now().Unix()
	claims := &jws.ClaimSet{Iss: clientEmail, Aud: s.URL() + "/token", Scope: FCM.scope(), Iat: now, Exp: now + 3600}
	change(claims)
	assertion, err := jws.Encode(&jws.Header{Algorithm: "RS256", Typ: "JWT", KeyID: keyID}, claims, key.(*rsa.PrivateKey))
	if err != nil {
		t.Fatal(err)
	}
	form := url.Values{"grant_type": {"urn:ietf:params:oauth:grant-type:jwt-bearer"}, "assertion": {assertion}}
	_, bearer = post(t, s.URL()+"/token", "application/x-www-form-urlencoded", "", form.Encode())
	return bearer
}

func TestBadAssertionsAreRefused(t *testing.T) {
	for _, c := range []struct {
		flaw   string
		change func(*jws.ClaimSet)
	}{
		{"issuer", func(c *jws.ClaimSet) { c.Iss = "other" }},
		{"audience", func(c *jws.ClaimSet) { c.Aud += "2" }},
		{"scope", func(c *jws.ClaimSet) { c.Scope = "" }},
		{"scope", func(c *jws.ClaimSet) { c.Scope = "androidpublisher" }},
		{"times", func(c *jws.ClaimSet) { c.Iat += 600 }},
		{"times", func(c *jws.ClaimSet) { c.Exp++ }},
		{"times", func(c *jws.ClaimSet) { c.Iat, c.Exp = c.Iat-600, c.Iat-1 }},
	} {
		s := start(t)
		bearer := signIn(t, s, c.change)
		if v := s.Violations(); bearer != "" || len(v) != 1 || !strings.Contains(v[0], c.flaw) {
			t.Errorf("wrong %s: got token %q and violations %q", c.flaw, bearer, v)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := start(t)
	push := signIn(t, s, func(*jws.ClaimSet) {})
	decode := signIn(t, s, func(c *jws.ClaimSet) { c.Scope = Integrity.scope() })
	const (
		send    = "/v1/projects/" + ProjectID + "/messages:send"
		message = `{"message":{"token":"a","android":{"priority":"HIGH"}`
	)
	cases := []struct {
		path, bearer, body string
		want               int
	}{
		{send, push, message + "}}", 200},
		{send, "made-up", message + "}}", 401},
		{send, decode, message + "}}", 403},
		{send, push, message + `,"notification":{}}}`, 400},
		{send, push, message + `,"data":{"from":"a"}}}`, 400},
		{send, push, message + `,"data":{"n":1}}}`, 400},
		{send, push, `{"message":{"token":"a"}}`, 400},
		{"/v1/projects/other/messages:send", push, message + "}}", 404},
		{"/v1/a.b:decodeIntegrityToken", decode, `{"integrityToken":"a"}`, 404},
		{"/v1/" + DefaultPackageName + ":decodeIntegrityToken", decode, `{"token":"a"}`, 400},
		{"/v2/other", push, "{}", 404},
	}
	for _, c := range cases {
		if got, _ := post(t, s.URL()+c.path, "application/json", c.bearer, c.body); got != c.want {
			t.Errorf("%s %s: got %d, want %d", c.path, c.body, got, c.want)
		}
	}
	if v := s.Violations(); len(v) != len(cases)-1 || len(s.Pushes()) != 1 {
		t.Errorf("got violations %q and pushes %v", v, s.Pushes())
	}
}
