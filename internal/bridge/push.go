package bridge

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// PushTokens hides the tokens of users whose home is a peer, since that is who wakes them. The
// tokens stay, for when their users come back.
func (b *Bridge) PushTokens(all store.PushTokens) store.PushTokens { return residentTokens{all, b} }

type residentTokens struct {
	store.PushTokens
	bridge *Bridge
}

func (r residentTokens) PushToken(ctx context.Context, user proto.ID) (string, error) {
	token, err := r.PushTokens.PushToken(ctx, user)
	if err != nil {
		return "", err
	}
	if abroad, _ := r.bridge.Abroad(ctx, user); abroad { // in doubt, a second push is better than none
		return "", store.ErrNotFound
	}
	return token, nil
}
