package bridge

import (
	"context"
	"slices"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/store"
)

// Mail is the store as the router of a bridged relay must see it.
func (b *Bridge) Mail() store.Mail { return bridgedMail{b.opts.Mail, b} }

type bridgedMail struct {
	store.Mail
	bridge *Bridge
}

// Fetch passes over letters that a peer may have.
func (m bridgedMail) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	return m.Mail.Fetch(ctx, m.bridge.doubted.get().skipIn(queries))
}

// Commit refuses mail for users who are blocked at their home, and keeps the order of a peer's mail.
func (m bridgedMail) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	m.bridge.noteRemovals(ctx, removals)
	refusals, err := m.commitUnblocked(ctx, letters, removals)
	// A letter from a peer that is refused will come again, so none behind it may stay. It is the
	// recipient's lane that commits, so they have not been fetched.
	var overtakers []store.Removal
	for i := range refusals {
		l := &letters[i]
		if l.Hops == 0 {
			continue
		}
		if batch, ok := m.bridge.gaps.Load(l.Payer); ok && batch.(*gaps).overtakes(l, refusals[i]) {
			refusals[i] = store.ErrShareFull
			overtakers = append(overtakers, store.Removal{Recipient: l.Recipient, Seqs: []store.Seq{l.Seq}})
		}
	}
	if overtakers != nil {
		_, _ = m.Mail.Commit(ctx, nil, overtakers) // or else they are delivered twice
	}
	return refusals, err
}

func (m bridgedMail) commitUnblocked(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	if !slices.ContainsFunc(letters, func(l store.Letter) bool { return m.bridge.blockedAtHome(&l) }) {
		return m.Mail.Commit(ctx, letters, removals)
	}
	var rest []store.Letter
	var places []int
	for i := range letters {
		if !m.bridge.blockedAtHome(&letters[i]) {
			rest, places = append(rest, letters[i]), append(places, i)
		}
	}
	given, err := m.Mail.Commit(ctx, rest, removals)
	if len(given) != len(rest) {
		return nil, err
	}
	refusals := slices.Repeat([]error{router.ErrBlocked}, len(letters))
	for i, place := range places {
		refusals[place] = given[i]
	}
	return refusals, err
}
