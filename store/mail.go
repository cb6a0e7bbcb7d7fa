// Package store says what the relay keeps, as small interfaces that the packages below it
// implement. All methods may block, and all are safe for concurrent use. Times are Unix seconds.
package store

import (
	"context"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
)

// Seq orders the letters of one recipient, and with the recipient it names a letter. It is positive.
type Seq int64

// Kind tells how a letter is delivered and when it is deleted.
type Kind uint8

// The values are stored, so they never change.
const (
	// Message is ordinary mail.
	Message Kind = iota
	// Nuke passes every quota, and replaces an earlier one from the same sender in the same queue.
	Nuke
	// Offer is a claim on a file that the recipient downloads. Its Envelope is the offer's meta.
	Offer
	// Inline is a claim on a file that the app cannot download, and gets as one NEW_MESSAGE.
	Inline
)

// BodyID names a body that several letters may share.
type BodyID = uuid.UUID

// MinSharedBody is the size past which a broadcast's envelope is stored and counted once.
const MinSharedBody = 4 << 10

// Letter is one piece of mail for one recipient.
type Letter struct {
	Recipient, Sender proto.ID
	// Payer is whose totals the letter counts against: the sender, or for a REST post a keyed
	// hash of its address.
	Payer   proto.ID
	Seq     Seq
	Expires int64 // the first second in which it is expired
	Kind    Kind
	// Forced letters were accepted earlier, so no quota refuses them.
	Forced bool
	// Elsewhere is what waits in another tier, and counts against the letter's quotas too; or nil.
	// It is not stored.
	Elsewhere *Waiting
	// Hops counts the bridges that the letter has crossed.
	Hops        uint8
	ContentType []byte
	Envelope    proto.Text
	// Size is the length of the decoded envelope; for Offer and Inline, of the file.
	Size int64
	// Body is the file of an Offer or Inline. On a Message it is zero, or the same on all letters
	// of one broadcast, which then share their Envelope.
	Body BodyID
	// MessageID is what the app calls an Offer or Inline. Each recipient has their own.
	MessageID uuid.UUID
}

// Removal names letters of one recipient to delete. Those that are not there are skipped.
type Removal struct {
	Recipient proto.ID
	Seqs      []Seq
}

// Query asks for the front of one queue.
type Query struct {
	Recipient proto.ID
	// MaxBytes bounds the page by Weight. A page holds at least one letter if any is waiting.
	MaxBytes int
	// Skip lists, in ascending order, letters to pass over: offers that the socket has had.
	Skip []Seq
}

// Page is the front of a queue: unexpired letters by ascending Seq, with no gap before the last.
// Inline letters stand outside the order, and are never on a page.
type Page struct {
	Letters []Letter
	// More tells that the queue goes on behind the page.
	More bool
	// HasInline tells that an Inline letter is waiting. It is only meaningful without More.
	HasInline bool
	// Partial tells that a tier could not be read, so that letters may be missing.
	Partial bool
}

// Weight is an upper bound on what a letter takes on the wire.
func (l *Letter) Weight() int {
	const frameAndFields = 256
	return frameAndFields + 6*len(l.ContentType) + len(l.Envelope)
}

// Notifiable tells whether the letter is worth waking a phone for.
func (l *Letter) Notifiable() bool { return l.Kind != Nuke && proto.Notifiable(l.ContentType) }

// Mail is the queues of all recipients. It keeps no reference to the slices that it is given.
type Mail interface {
	// Commit stores letters, then applies removals, and returns once both are durable.
	// refusals[i] is nil if letters[i] is stored, else a quota error, ErrUnavailable, or
	// ErrNotFound for a claim on a body that is gone. Quotas are applied in the order given.
	// Storing a letter that is already there changes nothing, so a commit may be repeated.
	// err is not nil if some removal may not have been applied.
	Commit(ctx context.Context, letters []Letter, removals []Removal) (refusals []error, err error)
	// Fetch answers each query with a page, and deletes nothing.
	Fetch(ctx context.Context, queries []Query) ([]Page, error)
	// HasNotifiable tells whether an unexpired letter of a notifiable content type is waiting.
	HasNotifiable(ctx context.Context, recipient proto.ID) (bool, error)
	// Healthy tells, without blocking, whether every tier answers. A tier that does not is probed
	// in the background, and until it is back its calls fail at once.
	Healthy() bool
}

// Tier is Mail that shares its quotas with another.
type Tier interface {
	Mail
	// Beside returns what waits in each letter's share and queue, and from its payer, and leaves Relay
	// zero. It may return nil if nothing does.
	Beside(ctx context.Context, letters []Letter) ([]Waiting, error)
}
