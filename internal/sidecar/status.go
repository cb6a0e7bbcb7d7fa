package sidecar

import (
	"net/http"

	"wiltkey-relay/proto"
)

func introduce(r *Request) error {
	describe(r.HTTP, http.StatusOK, "text/plain; charset=utf-8")
	r.HTTP.SetBodyString("This is a WiltKey relay: a blind mailbox for end-to-end encrypted messages.\n")
	return nil
}

func (s *Server) ping(r *Request) error {
	mode := "production"
	if s.opts.TestMode {
		mode = "test"
	}
	return r.Reply(http.StatusOK, struct {
		Status string `json:"status"`
		Mode   string `json:"mode"`
	}{"ok", mode})
}

// status tells a phone whether it is worth connecting.
func (s *Server) status(r *Request) error {
	proof := r.QueryProof("id")
	id, err := r.Signed(proof, proto.QueueStatusText(proof.ID, proof.Timestamp))
	if err != nil {
		return err
	}
	standing, err := r.Gated(id, r.Header("X-Device-Token"))
	if err != nil {
		return err
	}
	waiting, err := s.opts.Mail.HasNotifiable(r.Context(), id)
	if err != nil {
		return err
	}
	return r.Reply(http.StatusOK, struct {
		HasPayload bool `json:"has_payload"`
		Blocked    bool `json:"blocked"`
	}{waiting, standing.BlockedUntil > s.opts.Clock.Now().Unix()})
}
