package sidecar

import (
	"net/http"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// freePlusTerm is how long the app is told that it has Plus, on a relay where everyone does.
const freePlusTerm = 30 * 24 * time.Hour

// entitlementWithoutGoogle answers a claim to Plus on a relay that cannot check purchases.
func (s *Server) entitlementWithoutGoogle(r *Request) error {
	var claim struct {
		UserID    string `json:"user_id"`
		Pubkey    string `json:"pubkey"`
		Timestamp int64  `json:"timestamp"`
		Signature string `json:"signature"`
	}
	if err := r.Decode(&claim); err != nil {
		return err
	}
	proof := Proof{claim.UserID, claim.Pubkey, claim.Signature, claim.Timestamp}
	if _, err := r.Signed(proof, proto.EntitlementText(proof.ID, proof.Timestamp)); err != nil {
		return err
	}
	if !s.hasPlus(store.Standing{}) {
		return Refuse(http.StatusServiceUnavailable, "this relay cannot check purchases")
	}
	return r.Reply(http.StatusOK, struct {
		Status    string `json:"status"`
		ExpiresAt int64  `json:"expires_at"`
	}{"success", s.opts.Clock.Now().Add(freePlusTerm).Unix()})
}
