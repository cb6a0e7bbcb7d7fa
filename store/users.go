package store

import (
	"context"
	"crypto/sha256"

	"wiltkey-relay/proto"
)

// Access is the operator's decision about an identity.
type Access uint8

// The values are stored, so they never change.
const (
	Undecided Access = iota
	Allowed          // may enrol on a closed relay
	Barred           // may not log in, post or receive
)

// Decisions is a set of Allowed and Barred. A bar outranks an admission without erasing it.
type Decisions uint8

// Has tells whether the decision is in force.
func (d Decisions) Has(decision Access) bool { return d&Decisions(decision) != 0 }

// Access returns the decision that counts.
func (d Decisions) Access() Access { return min(Access(d), Barred) }

// Standing is what routing must know about a user. The zero value is a stranger's.
type Standing struct {
	BlockedUntil int64 // the end of a nuke block
	PlusUntil    int64
	Access       Access
}

// Standings keeps nuke blocks, and reads the rest of a user's standing with them.
type Standings interface {
	// Standings returns one entry for each id.
	Standings(ctx context.Context, ids []proto.ID) ([]Standing, error)
	// Block blocks users until the given time, in one transaction. A block in force stays as it is.
	Block(ctx context.Context, until int64, ids ...proto.ID) error
	// Unblock lifts a block.
	Unblock(ctx context.Context, id proto.ID) error
	// UnblockIfDelivered lifts a block unless a Nuke letter is waiting, and tells whether it did.
	// A user who has neither a block nor such a letter counts as unblocked.
	UnblockIfDelivered(ctx context.Context, id proto.ID) (bool, error)
}

// TokenHash is the SHA-256 of a device token's lower-case hex text.
type TokenHash [sha256.Size]byte

// Token is a device token as it is kept. The zero value is no token.
type Token struct {
	Hash    TokenHash
	Expires int64
}

// Device is the tokens of one identity. It outlives them, as the record that the identity enrolled.
type Device struct {
	Current, Previous Token
}

// Devices keeps device tokens.
type Devices interface {
	// Device returns an identity's tokens, zero if it never had one, and its standing.
	Device(ctx context.Context, id proto.ID) (Device, Standing, error)
	// SwapDevice durably replaces the tokens if their Current.Hash is still was, which is zero for
	// an identity that never had one, and tells whether it did.
	SwapDevice(ctx context.Context, id proto.ID, was TokenHash, next Device) (bool, error)
}

// Secrets keeps values that are made once, and are the same on all nodes.
type Secrets interface {
	// Secret returns the value of this name, after storing fresh if there is none.
	Secret(ctx context.Context, name string, fresh []byte) ([]byte, error)
}
