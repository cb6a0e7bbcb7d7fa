package proto

import "time"

// Sizes of what clients send, in bytes. Envelopes are measured decoded.
const (
	MaxLoginMessage = 4 << 10   // one message on the wire, before AUTH_OK
	MaxWireMessage  = 128 << 20 // one message on the wire, after it
	MaxLabel        = 64        // content_type and status
	MaxOtherFields  = 64 << 10  // all of a message beside its envelope
	MaxNukeEnvelope = 64 << 10
	MaxMeta         = 64 << 10  // the meta of a FILE_OFFER
	MinFile         = 500 << 10 // an envelope this large is a file
	MinPlusFile     = 5 << 20   // a file this large needs Plus
	MaxFile         = 50 << 20
)

// Counts within one message.
const (
	MaxDepth      = 32
	MaxRecipients = 256
	MaxContacts   = 500
)

// How long things are kept.
const (
	Hold      = 24 * time.Hour
	PlusHold  = 72 * time.Hour
	NukeHold  = 7 * 24 * time.Hour
	NukeBlock = 24 * time.Hour
)
