// Package proto is the WiltKey wire format: message types, limits, signed texts, a resumable
// JSON scanner for what clients send and encoders for what the relay sends. It does no I/O.
package proto

// Text is a valid JSON string as it is spelled, without its quotes. Envelopes travel as Text so
// that the relay never has to unescape them.
type Text []byte

// Type is the kind of a client's message.
type Type uint8

// The messages that clients send. Unknown ones are ignored.
const (
	Unknown Type = iota
	Auth
	AuthTokenIssue
	AuthChallengeSolution
	SendMessage
	BroadcastGroupMessage
	TypingStatus
	NukeRecipient
	AckNuke
	RequestFile
	FileReceived
	RequestPendingFiles
	PostStory
	FetchStories
	StoryReact
	FetchStoryReactions
	DeleteStory
	// QueuePost is the body of POST /api/v1/queue/post, which has no type field.
	QueuePost
)

// Number is an integer field that may be absent, which is not the same as 0.
type Number struct {
	Value int64
	Given bool
}

// Voucher is a recipient's signed permission for one REST post.
type Voucher struct {
	RecipientPublicKey, SenderKeyHash, Signature []byte
	Expiry                                       Number
	Given                                        bool
}

// Message is one scanned client message. Only the fields of its Type are meaningful. Plain byte
// slices hold decoded text. All slices point into the scanner's input or the scanner itself, and
// last until either is reused.
type Message struct {
	Type Type

	// Body is envelope, nuke_envelope or ciphertext_b64; nil if it was streamed to a sink.
	Body Text
	// BodySize is the length of the decoded Body in bytes.
	BodySize int64

	Recipient ID
	// IDs is recipients or contacts in the order given, without empty or malformed entries.
	IDs         []ID
	ContentType []byte
	Status      []byte

	Pubkey, Signature, DeviceToken []byte
	// SolvesPuzzles tells whether client_caps lists human_challenge.
	SolvesPuzzles bool
	// Nonce is pow_nonce, or the nonce of a REST post.
	Nonce       Number
	ChallengeID []byte
	Answer      Number

	MessageID []byte

	StoryID, StoryType, MediaMeta, Emoji []byte

	Challenge []byte
	Voucher   Voucher
}

// Notifiable tells whether waiting mail of this content type should wake its recipient's phone.
func Notifiable(contentType []byte) bool {
	switch string(contentType) {
	case "", "text", "image", "voice", "file", "group_message", "emergency_chat":
		return true
	}
	return false
}
