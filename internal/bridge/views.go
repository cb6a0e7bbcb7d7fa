package bridge

import (
	"cmp"
	"context"
	"slices"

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

// FileClaims is how users learn of their files, beside their mail.
type FileClaims interface {
	store.Claims
	store.Offers
}

// FileClaims hides the files that a peer may have, as Mail does.
func (b *Bridge) FileClaims(all FileClaims) FileClaims { return certainClaims{all, b} }

type certainClaims struct {
	FileClaims
	bridge *Bridge
}

func (c certainClaims) Offers(ctx context.Context, user proto.ID, after store.Seq, maxBytes int) ([]store.Letter, bool, error) {
	doubt := c.bridge.doubted.get()[user]
	for {
		letters, more, err := c.FileClaims.Offers(ctx, user, after, maxBytes)
		if len(letters) > 0 {
			after = letters[len(letters)-1].Seq
		}
		letters = slices.DeleteFunc(letters, func(l store.Letter) bool { return doubt.has(l.Seq) })
		if err != nil || len(letters) > 0 || !more {
			return letters, more, err
		}
	}
}

// NextInline has none while one is in doubt, since passing over it would use up its attempts.
func (c certainClaims) NextInline(ctx context.Context, user proto.ID) (store.Letter, int64, error) {
	if doubt, doubted := c.bridge.doubted.get()[user]; doubted {
		inlines, err := c.bridge.opts.DB.Inlines(ctx, user)
		if err != nil || slices.ContainsFunc(inlines, func(l store.Letter) bool { return doubt.has(l.Seq) }) {
			return store.Letter{}, 0, cmp.Or(err, store.ErrNotFound)
		}
	}
	return c.FileClaims.NextInline(ctx, user)
}
