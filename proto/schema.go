package proto

import (
	"fmt"
	"math/bits"
)

// field is a key that some type of message knows.
type field uint8

const (
	noField field = iota
	fieldType
	fieldEnvelope
	fieldNukeEnvelope
	fieldCiphertext
	fieldRecipient
	fieldRecipients
	fieldContacts
	fieldContentType
	fieldStatus
	fieldPubkey
	fieldSignature
	fieldDeviceToken
	fieldClientCaps
	fieldPowNonce
	fieldChallengeID
	fieldAnswer
	fieldMessageID
	fieldStoryID
	fieldStoryType
	fieldMediaMeta
	fieldEmoji
	fieldChallenge
	fieldNonce
	fieldVoucher
	fieldVoucherKey
	fieldVoucherSender
	fieldVoucherExpiry
	fieldVoucherSignature
	fieldCount
)

// fieldSet has a bit for each field.
type fieldSet uint32

func setOf(members ...field) (set fieldSet) {
	for _, f := range members {
		set.add(f)
	}
	return set
}

func (s *fieldSet) add(f field)     { *s |= 1 << (f & 31) }
func (s fieldSet) has(f field) bool { return s&(1<<(f&31)) != 0 }
func (s fieldSet) first() field     { return field(bits.TrailingZeros32(uint32(s))) }

// shape is what a field's value must be.
type shape uint8

const (
	shapeText shape = iota
	shapeTypeName
	shapeLabel
	shapeBody
	shapeID
	shapeInteger
	shapeList
	shapeObject
)

var shapes = [...]struct {
	token       token
	description string
}{
	shapeText:     {tokenString, "a string"},
	shapeTypeName: {tokenString, "a string"},
	shapeLabel:    {tokenString, fmt.Sprintf("a string of at most %d bytes", MaxLabel)},
	shapeBody:     {tokenString, "a string"},
	shapeID:       {tokenString, "a string of 64 hex digits"},
	shapeInteger:  {tokenNumber, "a 64-bit integer"},
	shapeList:     {tokenArray, "an array of strings"},
	shapeObject:   {tokenObject, "an object"},
}

var fields = [fieldCount]struct {
	name  string
	shape shape
}{
	fieldType:             {"type", shapeTypeName},
	fieldEnvelope:         {"envelope", shapeBody},
	fieldNukeEnvelope:     {"nuke_envelope", shapeBody},
	fieldCiphertext:       {"ciphertext_b64", shapeBody},
	fieldRecipient:        {"recipient_id", shapeID},
	fieldRecipients:       {"recipients", shapeList},
	fieldContacts:         {"contacts", shapeList},
	fieldContentType:      {"content_type", shapeLabel},
	fieldStatus:           {"status", shapeLabel},
	fieldPubkey:           {"pubkey", shapeText},
	fieldSignature:        {"signature", shapeText},
	fieldDeviceToken:      {"device_token", shapeText},
	fieldClientCaps:       {"client_caps", shapeList},
	fieldPowNonce:         {"pow_nonce", shapeInteger},
	fieldChallengeID:      {"challenge_id", shapeText},
	fieldAnswer:           {"answer", shapeInteger},
	fieldMessageID:        {"message_id", shapeText},
	fieldStoryID:          {"story_id", shapeText},
	fieldStoryType:        {"story_type", shapeText},
	fieldMediaMeta:        {"media_meta", shapeText},
	fieldEmoji:            {"emoji", shapeText},
	fieldChallenge:        {"challenge", shapeText},
	fieldNonce:            {"nonce", shapeInteger},
	fieldVoucher:          {"voucher", shapeObject},
	fieldVoucherKey:       {"voucher.recipient_public_key", shapeText},
	fieldVoucherSender:    {"voucher.sender_key_hash", shapeText},
	fieldVoucherExpiry:    {"voucher.expiry", shapeInteger},
	fieldVoucherSignature: {"voucher.signature", shapeText},
}

// fieldNamed looks up a key of the message. The keys of mail skip the map.
func fieldNamed(key []byte) field {
	switch string(key) {
	case "type":
		return fieldType
	case "recipient_id":
		return fieldRecipient
	case "envelope":
		return fieldEnvelope
	case "content_type":
		return fieldContentType
	}
	return messageFields[string(key)]
}

var (
	messageFields = fieldsByName(fieldType, fieldVoucher, "")
	voucherFields = fieldsByName(fieldVoucherKey, fieldVoucherSignature, "voucher.")
)

func fieldsByName(first, last field, prefix string) map[string]field {
	byName := make(map[string]field)
	for f := first; f <= last; f++ {
		byName[fields[f].name[len(prefix):]] = f
	}
	return byName
}

// schema lists the fields of one type of message.
type schema struct {
	name            string
	required, known fieldSet
}

func newSchema(name string, required fieldSet, optional ...field) schema {
	required.add(fieldType)
	return schema{name, required, required | setOf(optional...)}
}

var schemas = [...]schema{
	Unknown:               newSchema("", 0),
	Auth:                  newSchema("AUTH", setOf(fieldPubkey, fieldSignature), fieldDeviceToken, fieldClientCaps),
	AuthTokenIssue:        newSchema("AUTH_TOKEN_ISSUE", 0, fieldPowNonce),
	AuthChallengeSolution: newSchema("AUTH_CHALLENGE_SOLUTION", 0, fieldChallengeID, fieldAnswer),
	SendMessage:           newSchema(sendMessageName, setOf(fieldRecipient, fieldEnvelope), fieldContentType),
	BroadcastGroupMessage: newSchema("BROADCAST_GROUP_MESSAGE", setOf(fieldRecipients, fieldEnvelope), fieldContentType),
	TypingStatus:          newSchema("TYPING_STATUS", setOf(fieldRecipient, fieldStatus)),
	NukeRecipient:         newSchema("NUKE_RECIPIENT", setOf(fieldRecipient, fieldNukeEnvelope)),
	AckNuke:               newSchema("ACK_NUKE", 0),
	RequestFile:           newSchema("REQUEST_FILE", setOf(fieldMessageID)),
	FileReceived:          newSchema("FILE_RECEIVED", setOf(fieldMessageID)),
	RequestPendingFiles:   newSchema("REQUEST_PENDING_FILES", 0),
	PostStory:             newSchema("POST_STORY", setOf(fieldStoryType, fieldCiphertext), fieldMediaMeta),
	FetchStories:          newSchema("FETCH_STORIES", 0, fieldContacts),
	StoryReact:            newSchema("STORY_REACT", setOf(fieldStoryID, fieldEmoji)),
	FetchStoryReactions:   newSchema("FETCH_STORY_REACTIONS", setOf(fieldStoryID)),
	DeleteStory:           newSchema("DELETE_STORY", setOf(fieldStoryID)),
	QueuePost: {
		required: setOf(fieldRecipient, fieldEnvelope),
		known:    setOf(fieldRecipient, fieldEnvelope) | postFields,
	},
}

// postFields are those that only a REST post has.
var postFields = setOf(fieldChallenge, fieldNonce,
	fieldVoucher, fieldVoucherKey, fieldVoucherSender, fieldVoucherExpiry, fieldVoucherSignature)

const (
	sendMessageName = "SEND_MESSAGE"
	// PuzzleCapability is the entry of client_caps by which a client offers to solve puzzles.
	PuzzleCapability = "human_challenge"
)

func typeNamed(name []byte) Type {
	if string(name) == sendMessageName {
		return SendMessage
	}
	for t := Auth; t < QueuePost; t++ {
		if string(name) == schemas[t].name {
			return t
		}
	}
	return Unknown
}
