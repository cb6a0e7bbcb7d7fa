package sidecar

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"wiltkey-relay/internal/play"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// maxGoogleToken bounds purchase and push tokens, which are a few hundred bytes long.
	maxGoogleToken = 4 << 10
	// freePlusTerm is how long the app is told that it has Plus, on a relay where everyone does.
	freePlusTerm = 30 * 24 * time.Hour
)

// playEndpoints serves Plus and attestation.
type playEndpoints struct{ play *play.Play }

// PlayRoutes are the endpoints of Plus and attestation.
func PlayRoutes(p *play.Play) []Route {
	e := playEndpoints{p}
	return []Route{
		{Method: http.MethodPost, Path: "/api/v1/entitlement", Handle: e.entitlement},
		{Method: http.MethodPost, Path: "/api/v1/integrity/challenge", Handle: e.challenge},
		{Method: http.MethodPost, Path: "/api/v1/integrity/attest", Handle: e.attest},
		{Method: http.MethodGet, Path: "/api/v1/integrity/query", Handle: e.query},
	}
}

var playStatuses = map[error]int{
	play.ErrNoChallenge: http.StatusBadRequest,
	play.ErrNotEntitled: http.StatusPaymentRequired,
	play.ErrBarred:      http.StatusForbidden,
	play.ErrBadVerdict:  http.StatusForbidden,
	play.ErrUnchecked:   http.StatusServiceUnavailable,
	play.ErrNoAccount:   http.StatusServiceUnavailable,
}

// playRefusal gives a status to the errors of package play, and passes others on.
func playRefusal(err error) error {
	if limit, ok := errors.AsType[*play.LimitError](err); ok {
		return &Error{http.StatusTooManyRequests, limit.Error(), limit.RetryAfter}
	}
	for cause, status := range playStatuses {
		if errors.Is(err, cause) {
			return Refuse(status, cause.Error())
		}
	}
	return err
}

// playRequest is the body of all three posts.
type playRequest struct {
	UserID         string `json:"user_id"`
	Pubkey         string `json:"pubkey"`
	Timestamp      int64  `json:"timestamp"`
	Signature      string `json:"signature"`
	PurchaseToken  string `json:"purchase_token"`
	IntegrityToken string `json:"integrity_token"`
}

// admit reads a body, checks its signature over text, and looks the signer up.
func (e playEndpoints) admit(r *Request, body *playRequest, text func(id string, timestamp int64) []byte) (play.Caller, error) {
	if err := r.Decode(body); err != nil {
		return play.Caller{}, err
	}
	id, err := r.Signed(Proof{body.UserID, body.Pubkey, body.Signature, body.Timestamp}, text(body.UserID, body.Timestamp))
	if err != nil {
		return play.Caller{}, err
	}
	who, err := e.play.Admit(r.Context(), id, r.Address)
	return who, playRefusal(err)
}

func checkGoogleToken(name, token string) error {
	if token == "" || len(token) > maxGoogleToken {
		return Refuse(http.StatusBadRequest, name+" is missing, or over 4 KB")
	}
	return nil
}

func (e playEndpoints) entitlement(r *Request) error {
	var body playRequest
	who, err := e.admit(r, &body, proto.EntitlementText)
	if err != nil {
		return err
	}
	expires, err := e.plusUntil(r, who, body.PurchaseToken)
	if err != nil {
		return playRefusal(err)
	}
	return r.Reply(http.StatusOK, struct {
		Status    string `json:"status"`
		ExpiresAt int64  `json:"expires_at"`
	}{"success", expires})
}

func (e playEndpoints) plusUntil(r *Request, who play.Caller, purchaseToken string) (int64, error) {
	if r.server.everyoneHasPlus() {
		return r.server.opts.Clock.Now().Add(freePlusTerm).Unix(), nil
	}
	if err := checkGoogleToken("purchase_token", purchaseToken); err != nil {
		return 0, err
	}
	return e.play.Redeem(r.Context(), who, purchaseToken)
}

func (e playEndpoints) challenge(r *Request) error {
	who, err := e.admit(r, new(playRequest), proto.IntegrityChallengeText)
	if err != nil {
		return err
	}
	c, err := e.play.Challenge(r.Context(), who)
	if err != nil {
		return err
	}
	return r.Reply(http.StatusOK, struct {
		ServerNonce   string `json:"server_nonce"`
		ExpectedNonce string `json:"expected_nonce"`
		Timestamp     int64  `json:"timestamp"`
		RelayPubkey   string `json:"relay_pubkey"`
	}{c.ServerNonce, base64.URLEncoding.EncodeToString(c.Expected[:]), r.server.opts.Clock.Now().Unix(), hex.EncodeToString(c.RelayKey)})
}

func (e playEndpoints) attest(r *Request) error {
	var body playRequest
	who, err := e.admit(r, &body, func(id string, timestamp int64) []byte {
		return proto.IntegrityAttestText(id, timestamp, body.IntegrityToken)
	})
	if err != nil {
		return err
	}
	if body.IntegrityToken == "" {
		return Refuse(http.StatusBadRequest, "integrity_token is missing")
	}
	c, err := e.play.Attest(r.Context(), who, body.IntegrityToken)
	if err != nil {
		return playRefusal(err)
	}
	return replyCertificate(r, &c)
}

func (e playEndpoints) query(r *Request) error {
	id, ok := proto.ParseID([]byte(cmp.Or(r.Query("user_id"), r.Query("userId"))))
	if !ok {
		return Refuse(http.StatusBadRequest, "user_id must be 64 hex digits")
	}
	c, err := e.play.Certificate(r.Context(), id)
	if errors.Is(err, store.ErrNotFound) {
		return r.Reply(http.StatusOK, map[string]string{"user_id": id.String(), "client_type": "tinkerer"})
	} else if err != nil {
		return err
	}
	return replyCertificate(r, &c)
}

func replyCertificate(r *Request, c *store.Certificate) error {
	return r.Reply(http.StatusOK, struct {
		UserID     string `json:"user_id"`
		ClientType string `json:"client_type"`
		IssuedAt   int64  `json:"issued_at"`
		ExpiresAt  int64  `json:"expires_at"`
		Signature  string `json:"relay_signature"`
		RelayKey   string `json:"relay_public_key"`
	}{c.User.String(), c.ClientType, c.Issued, c.Expires, hex.EncodeToString(c.Signature[:]), hex.EncodeToString(c.RelayKey[:])})
}
