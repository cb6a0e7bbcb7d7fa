package googletest

import (
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"strconv"
	"time"
)

const unevaluated = "UNEVALUATED"

// Verdict is what an integrity token decodes to.
type Verdict struct {
	Nonce          string // URL-safe base64, padded or not
	RequestPackage string
	At             time.Time
	AppPackage     string
	App            string   // appRecognitionVerdict
	Device         []string // deviceRecognitionVerdict; left out if empty
}

// Genuine is the verdict on the real app on a sound phone, just now. Change it to make a bad one.
func (s *Server) Genuine(nonce []byte) Verdict {
	return Verdict{
		Nonce:          base64.URLEncoding.EncodeToString(nonce),
		RequestPackage: s.packageName,
		At:             s.clock.Now(),
		AppPackage:     s.packageName,
		App:            "PLAY_RECOGNIZED",
		Device:         []string{"MEETS_BASIC_INTEGRITY", "MEETS_DEVICE_INTEGRITY"},
	}
}

// IntegrityToken returns a token that decodes to the verdict once, and with its app and device
// verdicts blanked from then on. Other tokens answer 400.
func (s *Server) IntegrityToken(verdict Verdict) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	token := "integrity." + rand.Text()
	s.verdicts[token] = verdict
	return token
}

func (s *Server) decodeLocked(r *http.Request, body []byte) answer {
	if r.PathValue("method") != s.packageName+":decodeIntegrityToken" {
		return s.violationLocked(http.StatusNotFound, "%s: another package or method", Integrity)
	}
	var request struct {
		Token string `json:"integrityToken"`
	}
	if !decodeStrictly(r, body, &request) || request.Token == "" {
		return s.violationLocked(http.StatusBadRequest, "%s: not a DecodeIntegrityTokenRequest", Integrity)
	}
	verdict, known := s.verdicts[request.Token]
	if !known {
		return failure(http.StatusBadRequest, "Integrity token cannot be decoded.")
	}
	blanked := verdict
	blanked.App, blanked.Device = unevaluated, nil
	s.verdicts[request.Token] = blanked

	app, device := object{"appRecognitionVerdict": verdict.App}, object{}
	if verdict.App != unevaluated {
		app["packageName"], app["versionCode"] = verdict.AppPackage, "1"
	}
	if len(verdict.Device) > 0 {
		device["deviceRecognitionVerdict"] = verdict.Device
	}
	return answer{http.StatusOK, object{"tokenPayloadExternal": object{
		"requestDetails": object{
			"requestPackageName": verdict.RequestPackage,
			"nonce":              verdict.Nonce,
			"timestampMillis":    strconv.FormatInt(verdict.At.UnixMilli(), 10),
		},
		"appIntegrity":    app,
		"deviceIntegrity": device,
		"accountDetails":  object{"appLicensingVerdict": unevaluated},
	}}}
}
