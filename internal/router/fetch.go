package router

import (
	"context"
	"slices"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// fetchesAtOnce bounds the pages that a lane holds in memory.
const fetchesAtOnce = 32

// answer reads a page, and the user's standing, for each fetch.
func (l *lane) answer(ctx context.Context, fetches []fetch, now time.Time) {
	r := l.router
	for group := range slices.Chunk(fetches, fetchesAtOnce) {
		pageSize := maxWindow
		if r.opts.Budget.Spent() {
			pageSize = allowance
		}
		ids, queries := make([]proto.ID, len(group)), make([]store.Query, 0, len(group))
		var withheld [fetchesAtOnce]bool
		for i, f := range group {
			ids[i] = f.socket.user.id
			if withheld[i] = l.withholds(ids[i]); !withheld[i] {
				queries = append(queries, store.Query{Recipient: ids[i], MaxBytes: pageSize, Skip: l.withUnremoved(ids[i], f.skip)})
			}
		}
		standings, err := r.opts.Standings.Standings(ctx, ids)
		l.noteStoreError(err, now)
		known := err == nil
		pages, err := r.opts.Mail.Fetch(ctx, queries)
		l.noteStoreError(err, now)

		for i, f := range group {
			var standing *store.Standing
			if known {
				standing = &standings[i]
			}
			if known && f.login && standing.BlockedUntil > now.Unix() {
				l.liftSpentBlock(ctx, ids[i], standing, now)
			}
			if withheld[i] {
				f.socket.withhold(standing)
				continue
			}
			page := store.Page{Partial: true}
			if err == nil {
				page, pages = pages[0], pages[1:]
			}
			l.mergeStranded(ids[i], &page)
			if f.socket.receive(page, standing, now.Unix()) {
				l.askAgain(f.socket, page.Partial || !known)
			}
		}
	}
}

// liftSpentBlock stands in for an ACK_NUKE that was lost.
func (l *lane) liftSpentBlock(ctx context.Context, id proto.ID, standing *store.Standing, now time.Time) {
	lifted, err := l.router.opts.Standings.UnblockIfDelivered(ctx, id)
	l.noteStoreError(err, now)
	if lifted {
		standing.BlockedUntil = 0
		if courier := l.router.opts.Courier; courier != nil {
			courier.Blocked(id, 0)
		}
	}
}
