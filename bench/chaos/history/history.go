// Package history is what phones saw of a relay, and the check of that against the delivery rules.
// It does no I/O and reads no clock.
package history

import "time"

// Time counts from the start of a run. Zero stands for "never".
type Time = time.Duration

// Users, sockets, batches and messages are named by their indexes.
type (
	// UserID is a user, or Nobody.
	UserID int32
	// SocketID indexes History.Sockets.
	SocketID int32
	// BatchID indexes History.Batches.
	BatchID int32
	// MessageID indexes History.Messages, and is the number that an envelope carries.
	MessageID int32
)

// Nobody is a sender whom the run does not know.
const Nobody UserID = -1

// History is the record of one run. What a phone does is timed just before it does it, and what it
// hears just after, so that a cause is never recorded later than its effect.
type History struct {
	Sockets  []Socket
	Batches  []Batch
	Messages []Message // in the order of sending
	Arrivals []Arrival // in the order of reading
	Faults   []Fault
	// Relogin is when, with the relay long calm, everyone logged in once more to look for leftovers.
	Relogin Time
}

// Socket is one login.
type Socket struct {
	User                     UserID
	Node                     int
	Dialled, Welcomed, Ended Time
	// Silence is the longest that the phone listened and heard nothing.
	Silence time.Duration
	// Idle marks a socket that sent nothing after its login, and was sent no mail.
	Idle bool
}

// Batch is the messages that a socket sent in front of one ping. The next batch waits for the pong,
// so that every ERROR belongs to a known batch, although it names no message.
type Batch struct {
	Socket          SocketID
	Sent, Receipted Time
	Errors          []string
}

// Message is one direct message, broadcast or file.
type Message struct {
	Batch BatchID
	Size  int32
	File  bool
	To    []UserID
}

// Arrival is a message or a file offer that a phone read. The phone has it only once it is
// confirmed, by a pong or by FILE_RECEIVED: a phone whose socket ends before that loses it.
type Arrival struct {
	Socket        SocketID
	Message       MessageID
	From          UserID
	Size          int32
	Damaged       bool
	At, Confirmed Time
}

// Effect is what a fault entitles the relay to.
type Effect uint8

// What each effect allows, beside repeats on another socket.
const (
	Harmless Effect = iota
	Crash           // the loss of a node's live mail, and refusals
	TierDown        // late mail, and refusals
	Refusing        // refusals
)

// Fault is something that was done to the relay or its users.
type Fault struct {
	Name       string
	Effect     Effect
	Node       int
	Start, End Time
}
