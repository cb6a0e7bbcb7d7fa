package googletest

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	clientEmail = "relay@" + ProjectID + ".iam.gserviceaccount.com"
	keyID       = "test-key"
	scopePrefix = "https://www.googleapis.com/auth/"
	bearerLife  = time.Hour
)

type signingKey struct {
	public *rsa.PublicKey
	pem    string
}

// sharedKey serves every Server of a process, since making one is slow.
var sharedKey = sync.OnceValues(func() (signingKey, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return signingKey{}, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return signingKey{&key.PublicKey, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))}, err
})

// Credentials are the fields of a service account's key file. Change them to make a bad one.
type Credentials map[string]string

// Credentials returns the account that this server accepts, for all three APIs.
func (s *Server) Credentials() Credentials {
	return Credentials{
		"type":           "service_account",
		"project_id":     ProjectID,
		"private_key_id": keyID,
		"private_key":    s.key.pem,
		"client_email":   clientEmail,
		"token_uri":      s.url + "/token",
	}
}

// Write puts the key file in dir and returns its path.
func (c Credentials) Write(dir string) (string, error) {
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "service-account.json")
	return path, os.WriteFile(path, text, 0o600)
}

// grant is what an access token allows.
type grant struct {
	scopes  []string
	expires time.Time
}

// RevokeBearers makes every access token given out so far answer 401.
func (s *Server) RevokeBearers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bearer := range s.grants {
		s.grants[bearer] = grant{}
	}
}

func (s *Server) exchangeLocked(r *http.Request, body []byte) answer {
	scopes, err := s.checkGrantRequest(r, body)
	if err != nil {
		s.violationLocked(http.StatusBadRequest, "token exchange: %v", err)
		return answer{http.StatusBadRequest, object{"error": "invalid_grant", "error_description": err.Error()}}
	}
	bearer := "ya29." + rand.Text()
	s.grants[bearer] = grant{scopes, s.clock.Now().Add(bearerLife)}
	return answer{http.StatusOK, object{"access_token": bearer, "token_type": "Bearer", "expires_in": int(bearerLife / time.Second)}}
}

// checkGrantRequest checks a JWT bearer grant (RFC 7523) and returns its scopes.
func (s *Server) checkGrantRequest(r *http.Request, body []byte) ([]string, error) {
	form, err := url.ParseQuery(string(body))
	if err != nil || r.Header.Get("Content-Type") != "application/x-www-form-urlencoded" ||
		form.Get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" {
		return nil, errors.New("not a form with a JWT bearer grant")
	}
	var (
		header struct{ Alg, Kid string }
		claims struct {
			Iss, Aud, Scope string
			Iat, Exp        int64
		}
	)
	parts := strings.Split(form.Get("assertion"), ".")
	if len(parts) != 3 || !decodePart(parts[0], &header) || !decodePart(parts[1], &claims) {
		return nil, errors.New("the assertion is no JWT")
	}
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	scopes, now := strings.Fields(claims.Scope), time.Now().Unix()
	switch {
	case err != nil || header.Alg != "RS256" || header.Kid != keyID || rsa.VerifyPKCS1v15(s.key.public, crypto.SHA256, digest[:], signature) != nil:
		return nil, errors.New("wrong signature")
	case claims.Iss != clientEmail:
		return nil, errors.New("wrong issuer")
	case claims.Aud != s.url+"/token":
		return nil, errors.New("wrong audience")
	case len(scopes) == 0 || slices.ContainsFunc(scopes, unknownScope):
		return nil, errors.New("wrong scope")
	case claims.Iat > now || claims.Exp <= now || claims.Exp-claims.Iat > 3600:
		return nil, errors.New("wrong times")
	}
	return scopes, nil
}

func decodePart(part string, into any) bool {
	text, err := base64.RawURLEncoding.DecodeString(part)
	return err == nil && json.Unmarshal(text, into) == nil
}

func (a API) scope() string { return scopePrefix + string(a) }

func unknownScope(scope string) bool {
	return scope != Publisher.scope() && scope != Integrity.scope() && scope != FCM.scope()
}

func (s *Server) authorizeLocked(api API, r *http.Request) (refusal answer, ok bool) {
	bearer, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	grant, known := s.grants[bearer]
	switch {
	case !isBearer || !known:
		return s.violationLocked(http.StatusUnauthorized, "%s: no access token of this server", api), false
	case !s.clock.Now().Before(grant.expires):
		return failure(http.StatusUnauthorized, "The access token has expired or was revoked."), false
	case !slices.Contains(grant.scopes, api.scope()):
		return s.violationLocked(http.StatusForbidden, "%s: the access token lacks the scope", api), false
	}
	return answer{}, true
}
