package store

import (
	"context"

	"wiltkey-relay/proto"
)

// Offers lists the files that wait for a recipient to download them.
type Offers interface {
	// Offers returns the unexpired Offer letters that follow after, by ascending Seq. maxBytes bounds
	// them by Weight, but there is at least one if any is waiting. more tells that others follow.
	Offers(ctx context.Context, recipient proto.ID, after Seq, maxBytes int) (letters []Letter, more bool, err error)
}
