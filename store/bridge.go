package store

import (
	"context"

	"wiltkey-relay/proto"
)

// Tag is the hash of an id, by which relays tell each other of a user.
type Tag [16]byte

// Peer is the number that this relay has given another, from 1. It is never given again.
type Peer int64

// Here stands for this relay among its peers.
const Here Peer = 0

// Home is the claim on a user that prevails. The zero value, whose Lapses is 0, is no claim.
type Home struct {
	Tag  Tag
	Peer Peer
	// ID is zero unless the user has logged in here.
	ID proto.ID
	// Stamp orders claims, in Unix milliseconds.
	Stamp        int64
	Lapses       int64
	BlockedUntil int64
	// Version grows with each change that the claim's maker makes to any of its claims.
	Version int64
}

// Known tells whether there is a claim.
func (h *Home) Known() bool { return h.Lapses != 0 }

// At tells whether this peer has the claim.
func (h *Home) At(peer Peer) bool { return h.Known() && h.Peer == peer }

// Homes keeps claims. One that has lapsed reads as none.
type Homes interface {
	// Homes returns one entry for each tag.
	Homes(ctx context.Context, tags []Tag) ([]Home, error)
	// ChangeHomes lets change edit the home of each tag in turn, atomically, and gives a Version to
	// those that are Here and differ. change may be called again for the same index.
	ChangeHomes(ctx context.Context, tags []Tag, change func(i int, home *Home)) error
	// SkipVersions makes all later Versions higher than this one.
	SkipVersions(ctx context.Context, to int64) error
	// OwnClaims returns up to limit homes that are Here, by ascending Version behind after, and
	// the latest Version that had been given before they were read.
	OwnClaims(ctx context.Context, after int64, limit int) (homes []Home, latest int64, err error)
	// BlockedAway returns up to limit homes that are not Here and have a block in force.
	BlockedAway(ctx context.Context, limit int) ([]Home, error)
	// CountClaims counts the homes at one peer.
	CountClaims(ctx context.Context, peer Peer) (int64, error)
}

// Cargo is letters that are stored here, and of which a peer may have a copy.
type Cargo struct {
	// Peer has been sent them, and has not answered. It is Here for letters that a peer has taken,
	// and that could not be deleted.
	Peer          Peer
	Sent, Expires int64
	Letters       []Removal
}

// Receipt is a relay's record of the last batch of mail that a peer has sent it.
type Receipt struct {
	// Pending tells that the batch was about to be stored.
	Pending bool
	Letters []byte
}

// Peers keeps what the nodes of a relay share about each of its peers.
type Peers interface {
	// Peer returns the number of the relay with this key.
	Peer(ctx context.Context, key []byte) (Peer, error)
	// Cursor is the Version up to which a peer's claims have been read.
	Cursor(ctx context.Context, peer Peer) (int64, error)
	SetCursor(ctx context.Context, peer Peer, version int64) error

	// Lease makes node the one that sends to a peer until the given time, unless another is, and
	// tells whether it did.
	Lease(ctx context.Context, peer Peer, node, until int64) (bool, error)
	// Leaseholder returns the node that sends to a peer, or 0.
	Leaseholder(ctx context.Context, peer Peer) (node int64, err error)
	// Carry notes a cargo in place of its peer's last. homes has one entry for each of its Letters:
	// those whose home has changed since it was read are left out, and are false in noted.
	Carry(ctx context.Context, cargo Cargo, homes []Home) (noted []bool, err error)
	// AddCargo notes a cargo beside any others, and DropCargo forgets it.
	AddCargo(ctx context.Context, cargo Cargo) error
	DropCargo(ctx context.Context, cargo Cargo) error
	// Cargoes returns those that have not expired.
	Cargoes(ctx context.Context) ([]Cargo, error)

	// Receipt returns a peer's receipt.
	Receipt(ctx context.Context, peer Peer) (Receipt, error)
	// TakeReceipt is Receipt, and begins a turn, which ends the one before.
	TakeReceipt(ctx context.Context, peer Peer) (receipt Receipt, turn int64, err error)
	// SetReceipt replaces a peer's receipt if the turn has not ended, and tells whether it did.
	SetReceipt(ctx context.Context, peer Peer, turn int64, receipt Receipt) (bool, error)
	// NoteRemovals keeps removals if a peer's receipt is Pending, and until it is replaced.
	NoteRemovals(ctx context.Context, peer Peer, removals []Removal) error
	// Removals returns what NoteRemovals has kept.
	Removals(ctx context.Context, peer Peer) ([]Removal, error)
}

// Queues finds the queues of one tier.
type Queues interface {
	// Recipients visits, a few at a time, everyone who may have mail. Some may come twice.
	Recipients(ctx context.Context, visit func([]proto.ID) error) error
}

// Inlines reads the letters that no Page has.
type Inlines interface {
	// Inlines returns a recipient's unexpired Inline letters, by ascending Seq.
	Inlines(ctx context.Context, recipient proto.ID) ([]Letter, error)
}
