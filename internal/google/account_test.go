package google

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"wiltkey-relay/googletest"
)

func pemText(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestUnusableFiles(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		"":                                    "not the JSON",
		"PLAY=1":                              "not the JSON",
		"[]":                                  "not the JSON",
		`{"project_info":{}}`:                 "not a service account",
		strings.Repeat(" ", maxAccountFile+1): "too large",
	} {
		path := filepath.Join(dir, "key.json")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := LoadAccount(path)
		wantMention(t, err, want)
		wantMention(t, err, path)
	}
	_, err := LoadAccount(filepath.Join(dir, "absent.json"))
	wantMention(t, err, "no such file")
	_, err = LoadAccount(dir)
	wantMention(t, err, "is a directory")
	_, err = LoadAccount(`{"private_key":"-----BEGIN PRIVATE KEY-----` + secret + `"}`)
	if wantMention(t, err, "not its contents"); strings.Contains(err.Error(), secret) {
		t.Errorf("%q holds the key", err)
	}
}

func TestUnusableFields(t *testing.T) {
	fake := startFake(t, nil)
	notRSA, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	for _, c := range []struct{ field, value string }{
		{"type", "authorized_user"},
		{"client_email", ""},
		{"private_key", ""},
		{"private_key", pemText("PRIVATE KEY", []byte("junk"))},
		{"private_key", pemText("PRIVATE KEY", notRSA)},
		{"token_uri", "http://example.invalid/token"},
		{"token_uri", "ftp://127.0.0.1/token"},
		{"token_uri", "/token"},
	} {
		credentials := fake.Credentials()
		credentials[c.field] = c.value
		_, err := load(t, credentials)
		wantMention(t, err, `"`+c.field+`"`)
	}
}

func TestOnlyPushNeedsAProject(t *testing.T) {
	credentials := startFake(t, nil).Credentials()
	delete(credentials, "project_id")
	account, err := load(t, credentials)
	must(t, err)
	_, err = New(Options{Play: account, PackageName: "a.b"})
	must(t, err)
	_, err = New(Options{FCM: account})
	wantMention(t, err, `"project_id"`)
	wantMention(t, err, account.path)
	for _, name := range []string{"", "wiltkey", "a.b/..", "a.b "} {
		_, err = New(Options{Play: account, PackageName: name})
		wantMention(t, err, "package name")
	}
}

// No call is made here: the origins are only read.
func TestOnlyALoopbackTokenURIMovesTheAPIs(t *testing.T) {
	credentials := startFake(t, nil).Credentials()
	const atGoogle = "https://androidpublisher.googleapis.com https://playintegrity.googleapis.com https://fcm.googleapis.com"
	for tokenURL, standIn := range map[string]string{
		"":                                    "",
		defaultTokenURL:                       "",
		"https://127.0.0.1.example.invalid/t": "",
		"https://127.0.0.1@example.invalid/t": "",
		"http://127.0.0.1:9/token":            "http://127.0.0.1:9",
		"http://[::1]:9/token":                "http://[::1]:9",
		"https://localhost:9/token":           "https://localhost:9",
	} {
		credentials["token_uri"] = tokenURL
		account, err := load(t, credentials)
		must(t, err)
		c, err := New(Options{Play: account, FCM: account, PackageName: "a.b"})
		must(t, err)
		want := atGoogle
		if standIn != "" {
			want = standIn + " " + standIn + " " + standIn
		}
		if got := c.play.origin + " " + c.integrity.origin + " " + c.fcm.origin; got != want {
			t.Errorf("token_uri %q: the APIs are at %s, want %s", tokenURL, got, want)
		}
	}
}

func TestAPIsWithoutAnAccountAreNotCalled(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t, func(o *Options) { *o = Options{} })
		wantError(t, r.ask(t.Context(), api), ErrNotConfigured)
		r.wantCalls(t, googletest.OAuth, 0)
		if r.CanCheckPurchases() || r.CanAttest() || r.CanPush() {
			t.Error("claims an API")
		}
	})
	r := newRig(t, func(o *Options) { o.Play, o.Integrity, o.FCM = nil, o.Play, nil })
	must(t, r.ask(t.Context(), googletest.Integrity))
	if r.CanCheckPurchases() || !r.CanAttest() || r.CanPush() {
		t.Error("an integrity account serves attestation alone")
	}
}

func TestAnAccountThatGoogleRefusesGivesNoVerdict(t *testing.T) {
	foreign, err := rsa.GenerateKey(rand.Reader, minKeyBits)
	must(t, err)
	for field, value := range map[string]string{
		"private_key":  pemText("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(foreign)),
		"client_email": "other@example.invalid",
	} {
		eachAPI(t, func(t *testing.T, api googletest.API) {
			r := newRig(t)
			r.fake = startFake(t, nil)
			credentials := r.fake.Credentials()
			credentials[field] = value
			r.Client = newClient(t, credentials)
			err := r.ask(t.Context(), api)
			wantError(t, err, ErrUnavailable)
			wantMention(t, err, "signing in: HTTP 400 invalid_grant")
			r.wantCalls(t, googletest.OAuth, 1)
			r.wantCalls(t, api, 0)
		})
	}
}
