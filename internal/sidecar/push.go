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
