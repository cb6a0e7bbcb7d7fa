package router

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Unblock lifts a user's nuke block. It blocks.
func (r *Router) Unblock(ctx context.Context, id proto.ID) error {
	if err := r.shardOf(&id).lane.flush(ctx); err != nil { // The nuke's block may be on its way.
		return err
	}
	// Off the lane, writes that wait at the same time share a commit. The lane must learn of the
	// change even if the caller has gone.
	ctx = context.WithoutCancel(ctx)
	if err := r.opts.Standings.Unblock(ctx, id); err != nil {
		return err
	}
	return r.Refresh(ctx, id)
}

// Refresh makes a change to a user's stored standing, such as a purchase or a bar, take effect on
// their open sockets, on every node. It blocks.
func (r *Router) Refresh(ctx context.Context, id proto.ID) error {
	return r.shardOf(&id).lane.do(ctx, func(ctx context.Context) error {
		if r.opts.Remote != nil {
			r.opts.Remote.Refresh(ctx, id)
		}
		return r.reloadStanding(ctx, id)
	})
}

// reloadStanding runs on the user's lane, so that an older reading never replaces a newer one.
func (r *Router) reloadStanding(ctx context.Context, id proto.ID) error {
	standings, err := r.opts.Standings.Standings(ctx, []proto.ID{id})
	if err != nil {
		return err
	}
	if r.opts.Courier != nil {
		r.opts.Courier.Blocked(id, standings[0].BlockedUntil)
	}
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.users[id]; u != nil {
		u.setStandingLocked(standings[0])
	}
	return nil
}

func (u *user) setStandingLocked(standing store.Standing) {
	u.standing = standing
	for standing.Access == store.Barred && u.newest != nil {
		u.newest.evictLocked()
	}
}

// Online tells whether a user has a socket on this node.
func (r *Router) Online(id proto.ID) bool {
	s := r.shardOf(&id)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.users[id] != nil
}

// HasPlus tells whether a user of this standing has Plus at a Unix time.
func (r *Router) HasPlus(standing store.Standing, now int64) bool {
	return r.opts.EveryoneHasPlus || standing.PlusUntil > now
}
