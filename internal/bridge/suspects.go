package bridge

import (
	"context"

	"wiltkey-relay/proto"
)

// Silent implements router.Courier. A user who finds no room is left to a handover, or to the
// socket's own timeout.
func (b *Bridge) Silent(user proto.ID) { offer(b.suspects, user) }

// keepProbing closes the dead sockets of users whose home is a peer, so that their mail goes there.
func (b *Bridge) keepProbing() {
	for users := range drain(b.ctx, b.suspects) {
		homes, _ := b.opts.DB.Homes(b.ctx, tagsOf(users)) // none, if they cannot be read
		for i := range homes {
			if b.peerAt(&homes[i]) == nil {
				continue
			}
			b.running.Go(func() {
				ctx, cancel := context.WithTimeout(b.ctx, handoverTime)
				defer cancel()
				b.router.Probe(ctx, users[i])
			})
		}
	}
}
