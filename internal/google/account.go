package google

import (
	"cmp"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"golang.org/x/oauth2/jwt"
)

const (
	defaultTokenURL = "https://oauth2.googleapis.com/token"
	maxAccountFile  = 64 << 10 // real ones have under 3 KB
	minKeyBits      = 1024     // crypto/rsa signs with nothing smaller
)

// Account is a service account. It never changes, so clients may share it.
//
// If its token_uri is on loopback, the APIs are called on that same server instead of Google's:
// a stand-in's access tokens would be of no use anywhere else.
type Account struct {
	path      string
	projectID string
	standIn   string // the origin of a loopback token_uri, or empty
	login     *jwt.Config
}

// LoadAccount reads and checks a service account's JSON key file. It contacts nobody.
func LoadAccount(path string) (*Account, error) {
	if strings.Contains(path, "PRIVATE KEY") {
		// Any other error would quote the "path", and so put the key in the log.
		return nil, errors.New("give the path of the credentials file, not its contents")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("credentials file: %w", err)
	}
	defer file.Close()
	account, err := readAccount(file)
	if err != nil {
		return nil, fmt.Errorf("credentials file %q: %w", path, err)
	}
	account.path = path
	return account, nil
}

func readAccount(r io.Reader) (*Account, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxAccountFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxAccountFile {
		return nil, fmt.Errorf("over %d KB, too large for a service account's key", maxAccountFile>>10)
	}
	var file struct {
		Type      string `json:"type"`
		ProjectID string `json:"project_id"`
		KeyID     string `json:"private_key_id"`
		Key       string `json:"private_key"`
		Email     string `json:"client_email"`
		TokenURL  string `json:"token_uri"`
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("not the JSON of a service account: %w", err)
	}
	if file.Type != "service_account" {
		return nil, fmt.Errorf(`not a service account's key: "type" is %.40q, not "service_account"`, file.Type)
	}
	if file.Email == "" {
		return nil, errors.New(`"client_email" is missing`)
	}
	if !isSigningKey(file.Key) {
		return nil, fmt.Errorf(`"private_key" is not an RSA key of %d bits or more in PEM form`, minKeyBits)
	}
	tokenURL := cmp.Or(file.TokenURL, defaultTokenURL)
	standIn, err := standInOrigin(tokenURL)
	if err != nil {
		return nil, err
	}
	return &Account{
		projectID: file.ProjectID,
		standIn:   standIn,
		login:     &jwt.Config{Email: file.Email, PrivateKey: []byte(file.Key), PrivateKeyID: file.KeyID, TokenURL: tokenURL},
	}, nil
}

// isSigningKey finds at the start what package jwt would only find at the first call.
func isSigningKey(text string) bool {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return false
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		parsed, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	}
	key, isRSA := parsed.(*rsa.PrivateKey)
	return err == nil && isRSA && key.N.BitLen() >= minKeyBits
}

// standInOrigin returns the origin of a token URL on loopback, and "" for any other good one.
func standInOrigin(tokenURL string) (string, error) {
	if u, err := url.Parse(tokenURL); err == nil && u.Hostname() != "" {
		addr, _ := netip.ParseAddr(u.Hostname())
		loopback := addr.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
		switch {
		case loopback && (u.Scheme == "http" || u.Scheme == "https"):
			return u.Scheme + "://" + u.Host, nil
		case u.Scheme == "https":
			return "", nil
		}
	}
	return "", errors.New(`"token_uri" must be an https URL, or an http URL on loopback`)
}
