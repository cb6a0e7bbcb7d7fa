package sidecar

import (
	"net/http"

	"wiltkey-relay/internal/play"
	"wiltkey-relay/internal/stories"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// socialEndpoints serves the part of stories that needs no socket.
type socialEndpoints struct {
	stories *stories.Stories
	play    *play.Play
}

// SocialRoutes are the endpoints for a user's story budget.
func SocialRoutes(s *stories.Stories, p *play.Play) []Route {
	e := socialEndpoints{s, p}
	return []Route{
		{Method: http.MethodGet, Path: "/api/v1/social/budget", Handle: e.budget},
		{Method: http.MethodPost, Path: "/api/v1/social/wipe", Handle: e.wipe},
	}
}

func (e socialEndpoints) budget(r *Request) error {
	proof := r.QueryProof("user_id")
	id, err := r.Signed(proof, proto.SocialBudgetText(proof.ID, proof.Timestamp))
	if err != nil {
		return err
	}
	who, err := e.play.Admit(r.Context(), id, r.Address)
	if err != nil {
		return playRefusal(err)
	}
	plus := r.server.hasPlus(who.Standing)
	b, err := e.stories.Budget(r.Context(), id, plus)
	if err != nil {
		return err
	}
	return r.Reply(http.StatusOK, struct {
		Status    string `json:"status"`
		UserID    string `json:"user_id"`
		BytesUsed int64  `json:"bytes_used"`
		MaxBytes  int64  `json:"max_bytes"`
		IsPlus    bool   `json:"is_plus"`
		WeekStart int64  `json:"week_start"`
		ResetIn   int64  `json:"reset_in_seconds"`
	}{"ok", id.String(), b.Used, b.Max, plus, b.WeekStart, max(b.WeekStart+store.BudgetWeek-r.server.opts.Clock.Now().Unix(), 0)})
}

func (e socialEndpoints) wipe(r *Request) error {
	id, err := new(signedBody).read(r, proto.SocialWipeText)
	if err != nil {
		return err
	}
	if _, err := e.play.Admit(r.Context(), id, r.Address); err != nil {
		return playRefusal(err)
	}
	return replyStatus(r, "ok", e.stories.Wipe(r.Context(), id))
}
