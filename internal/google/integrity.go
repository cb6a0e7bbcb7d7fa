package google

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	maxIntegrityToken = 64 << 10
	// maxVerdictAge is the life of a challenge and a minute for clocks that differ.
	maxVerdictAge = 6 * time.Minute
)

var integrityAPI = api{
	name:     "Play Integrity",
	origin:   "https://playintegrity.googleapis.com",
	scope:    "https://www.googleapis.com/auth/playintegrity",
	backoff:  250 * time.Millisecond,
	patience: 5 * time.Second,
	// Decoding a token again may blank its verdicts, and a genuine phone would get a final no.
	once: true,
}

// Attest returns nil if the token shows the genuine app on a genuine device, answering
// expectedNonce (the bytes, not their base64). Otherwise it returns an ErrRejected or an
// ErrUnavailable. Either way the token may be spent: do not call again with the same one.
func (c *Client) Attest(ctx context.Context, integrityToken string, expectedNonce []byte) error {
	if c.integrity == nil {
		return ErrNotConfigured
	}
	if integrityToken == "" || len(integrityToken) > maxIntegrityToken {
		return fmt.Errorf("%w: the integrity token is empty or over %d KB", ErrRejected, maxIntegrityToken>>10)
	}
	request := struct {
		Token string `json:"integrityToken"`
	}{integrityToken}
	var reply struct {
		Payload *integrityPayload `json:"tokenPayloadExternal"`
	}
	final, err := c.integrity.call(ctx, "/v1/"+c.packageName+":decodeIntegrityToken", request, &reply)
	switch {
	case final.status == http.StatusBadRequest:
		return fmt.Errorf("%w: the integrity token cannot be decoded: %w", ErrRejected, final)
	case err != nil:
		return err
	case reply.Payload == nil:
		return c.integrity.unavailable(errBadReply)
	}
	if flaw := reply.Payload.flaw(c.packageName, expectedNonce, c.clock.Now()); flaw != "" {
		return fmt.Errorf("%w: %s", ErrRejected, flaw)
	}
	return nil
}

// integrityPayload is the part of a TokenPayloadExternal that decides.
type integrityPayload struct {
	Request struct {
		Package string `json:"requestPackageName"`
		Nonce   string `json:"nonce"`
		Millis  int64  `json:"timestampMillis,string"`
	} `json:"requestDetails"`
	App struct {
		Package string `json:"packageName"`
		Verdict string `json:"appRecognitionVerdict"`
	} `json:"appIntegrity"`
	Device struct {
		Verdicts []string `json:"deviceRecognitionVerdict"`
	} `json:"deviceIntegrity"`
}

// flaw names the first rule that the payload breaks, or is empty.
func (p *integrityPayload) flaw(packageName string, expectedNonce []byte, now time.Time) string {
	nonce, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(p.Request.Nonce, "="))
	switch {
	case err != nil || len(nonce) == 0 || !bytes.Equal(nonce, expectedNonce):
		return "the nonce is not that of the challenge"
	case p.Request.Package != packageName:
		return "the token was requested for another package"
	case now.Sub(time.UnixMilli(p.Request.Millis)).Abs() > maxVerdictAge:
		return "the token is not fresh"
	case p.App.Verdict != "PLAY_RECOGNIZED":
		return "Play does not recognize the app"
	case p.App.Package != packageName:
		return "the app is another package"
	case !slices.Contains(p.Device.Verdicts, "MEETS_DEVICE_INTEGRITY") && !slices.Contains(p.Device.Verdicts, "MEETS_STRONG_INTEGRITY"):
		return "the device does not meet device integrity"
	}
	return ""
}
