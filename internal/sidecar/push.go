package sidecar

import (
	"cmp"
	"net/http"

	"wiltkey-relay/internal/push"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// pushEndpoints keeps the tokens with which phones are woken.
type pushEndpoints struct {
	pusher *push.Pusher
	tokens store.PushTokens
}

// PushRoutes are the endpoints for push tokens. Without a pusher no token is kept, but one that was
// kept earlier can still be withdrawn.
func PushRoutes(pusher *push.Pusher, tokens store.PushTokens) []Route {
	e := pushEndpoints{pusher, tokens}
	return []Route{
		{Method: http.MethodPost, Path: "/api/v1/push/register", Handle: e.register},
		{Method: http.MethodPost, Path: "/api/v1/push/unregister", Handle: e.unregister},
	}
}

// signedBody is the body of the posts that call their fields id and sig.
type signedBody struct {
	ID          string `json:"id"`
	Pubkey      string `json:"pubkey"`
	Timestamp   int64  `json:"timestamp"`
	Signature   string `json:"sig"`
	Token       string `json:"token"`
	DeviceToken string `json:"device_token"`
}

// read decodes the body, and checks its signature over text.
func (b *signedBody) read(r *Request, text func(id string, timestamp int64) []byte) (proto.ID, error) {
	if err := r.Decode(b); err != nil {
		return proto.ID{}, err
	}
	return r.Signed(Proof{b.ID, b.Pubkey, b.Signature, b.Timestamp}, text(b.ID, b.Timestamp))
}

func (b *signedBody) readGated(r *Request, text func(id string, timestamp int64) []byte) (proto.ID, error) {
	id, err := b.read(r, text)
	if err == nil {
		_, err = r.Gated(id, b.DeviceToken)
	}
	return id, err
}

func (e pushEndpoints) register(r *Request) error {
	var body signedBody
	id, err := body.readGated(r, func(id string, timestamp int64) []byte { return proto.PushRegisterText(id, timestamp, body.Token) })
	if err = cmp.Or(err, checkGoogleToken("token", body.Token)); err == nil && e.pusher != nil {
		err = e.pusher.Register(r.Context(), id, body.Token)
	}
	return replyStatus(r, "registered", err)
}

func (e pushEndpoints) unregister(r *Request) error {
	id, err := new(signedBody).readGated(r, proto.PushUnregisterText)
	if err == nil {
		err = e.tokens.DeletePushToken(r.Context(), id, "")
	}
	return replyStatus(r, "unregistered", err)
}

// replyStatus answers with a bare status, unless there is an error to return.
func replyStatus(r *Request, status string, err error) error {
	if err != nil {
		return err
	}
	return r.Reply(http.StatusOK, map[string]string{"status": status})
}
