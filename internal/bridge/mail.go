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

// Fetch keeps a user's mail back while older mail may be on its way from their last home, and
// passes over letters that a peer may have.
func (m bridgedMail) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	return partly(queries, m.bridge.withholds, store.Page{More: true}, func(rest []store.Query) ([]store.Page, error) {
		return m.Mail.Fetch(ctx, m.bridge.doubted.get().skipIn(rest))
	})
}

func (b *Bridge) withholds(q *store.Query) bool {
	// Online waits for a login under way, and so for its call of Arrived.
	if !b.router.Online(q.Recipient) || !b.Arriving(q.Recipient, nil) {
		return false
	}
	if release := b.router.Withhold(q.Recipient); !b.Arriving(q.Recipient, release) {
		release()
	}
	return true
}

// Commit refuses mail for users who are blocked at their home, and keeps the order of a peer's mail.
func (m bridgedMail) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	m.bridge.noteRemovals(ctx, removals)
	refusals, err := partly(letters, m.bridge.blockedAtHome, router.ErrBlocked, func(rest []store.Letter) ([]error, error) {
		return m.Mail.Commit(ctx, rest, removals)
	})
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

// partly answers the excepted items with fixed, and has call answer the others.
func partly[Item, Answer any](items []Item, excepted func(*Item) bool, fixed Answer, call func([]Item) ([]Answer, error)) ([]Answer, error) {
	var exceptions []int
	for i := range items {
		if excepted(&items[i]) {
			exceptions = append(exceptions, i)
		}
	}
	if exceptions == nil {
		return call(items)
	}
	rest, places := make([]Item, 0, len(items)), make([]int, 0, len(items))
	for i := range items {
		if _, found := slices.BinarySearch(exceptions, i); !found {
			rest, places = append(rest, items[i]), append(places, i)
		}
	}
	given, err := call(rest)
	if len(given) != len(rest) {
		return nil, err
	}
	answers := slices.Repeat([]Answer{fixed}, len(items))
	for i, place := range places {
		answers[place] = given[i]
	}
	return answers, err
}
