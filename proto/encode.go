package proto

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
)

// The encoders append one JSON object, without a WebSocket header, and allocate nothing when dst
// has room. Text arguments are decoded UTF-8 unless their type is Text.

// NewMessageTail ends a NEW_MESSAGE after its envelope.
const NewMessageTail = "\"}"

// AppendNewMessageHead appends a NEW_MESSAGE up to and including the envelope's opening quote.
// The envelope's Text and NewMessageTail complete it.
func AppendNewMessageHead(dst []byte, sender ID, contentType []byte, messageID string) []byte {
	dst = appendSender(append(dst, `{"type":"NEW_MESSAGE"`...), sender)
	dst = appendOptional(dst, `,"content_type":"`, contentType)
	dst = appendOptional(dst, `,"message_id":"`, []byte(messageID))
	return append(dst, `,"envelope":"`...)
}

// AppendPeerTyping appends a PEER_TYPING_STATUS.
func AppendPeerTyping(dst []byte, sender ID, status []byte) []byte {
	dst = appendSender(append(dst, `{"type":"PEER_TYPING_STATUS"`...), sender)
	return append(appendString(dst, `,"status":"`, status), '}')
}

// AppendError appends an ERROR.
func AppendError(dst []byte, message string) []byte {
	return appendMessage(append(dst, `{"type":"ERROR"`...), message)
}

// AppendStatus appends a STATUS.
func AppendStatus(dst []byte, message string) []byte {
	return appendMessage(append(dst, `{"type":"STATUS"`...), message)
}

// AppendFileOffer appends a FILE_OFFER. meta is the result of a Meta, passed through AppendText.
func AppendFileOffer(dst []byte, messageID string, sender ID, contentType []byte, size, expiresAt int64, meta Text) []byte {
	dst = appendString(dst, `{"type":"FILE_OFFER","message_id":"`, []byte(messageID))
	dst = appendSender(dst, sender)
	dst = appendOptional(dst, `,"content_type":"`, contentType)
	dst = appendSizeAndExpiry(dst, size, expiresAt)
	dst = append(dst, `,"meta":"`...)
	return append(append(dst, meta...), `"}`...)
}

// AppendFileToken appends a FILE_TOKEN.
func AppendFileToken(dst, messageID []byte, token string, size, expiresAt int64) []byte {
	dst = appendString(dst, `{"type":"FILE_TOKEN","message_id":"`, messageID)
	dst = appendString(dst, `,"token":"`, []byte(token))
	return append(appendSizeAndExpiry(dst, size, expiresAt), '}')
}

// AppendFileError appends a FILE_ERROR.
func AppendFileError(dst, messageID []byte, message string) []byte {
	return appendMessage(appendString(dst, `{"type":"FILE_ERROR","message_id":"`, messageID), message)
}

// AppendChallenge appends a CHALLENGE.
func AppendChallenge(dst, challengeHex []byte) []byte {
	return append(appendString(dst, `{"type":"CHALLENGE","challenge":"`, challengeHex), '}')
}

// AppendTokenChallenge appends a TOKEN_CHALLENGE.
func AppendTokenChallenge(dst, challengeHex []byte, difficulty int) []byte {
	dst = appendString(dst, `{"type":"TOKEN_CHALLENGE","challenge":"`, challengeHex)
	return append(appendInt(dst, `,"difficulty":`, int64(difficulty)), '}')
}

// AppendPuzzle appends an AUTH_CHALLENGE_REQUIRED.
func AppendPuzzle(dst, idHex, seedHex []byte) []byte {
	dst = appendString(dst, `{"type":"AUTH_CHALLENGE_REQUIRED","challenge_id":"`, idHex)
	dst = appendString(dst, `,"seed":"`, seedHex)
	dst = appendInt(dst, `,"kind":"strip_slide","strips":`, PuzzleStrips)
	return append(appendInt(dst, `,"ttl":`, int64(PuzzleTTL.Seconds())), '}')
}

// AppendAuthOK appends an AUTH_OK. Without a deviceToken, tokenExpiresAt is left out too.
func AppendAuthOK(dst []byte, user ID, capabilities []string, deviceToken string, tokenExpiresAt int64) []byte {
	dst = appendID(append(dst, `{"type":"AUTH_OK","user_id":"`...), &user)
	dst = append(dst, `","capabilities":[`...)
	opening := `"`
	for _, capability := range capabilities {
		dst, opening = appendString(dst, opening, []byte(capability)), `,"`
	}
	dst = append(dst, ']')
	if deviceToken != "" {
		dst = appendString(dst, `,"device_token":"`, []byte(deviceToken))
		dst = appendInt(dst, `,"device_token_expires_at":`, tokenExpiresAt)
	}
	return append(dst, '}')
}

// Rejection is a reason for AUTH_REJECTED. The app acts on the exact spelling.
type Rejection string

// The reasons that the app knows.
const (
	RejectTokenInvalid         Rejection = "token_invalid"
	RejectPowInvalid           Rejection = "pow_invalid"
	RejectRateLimited          Rejection = "issuance_rate_limited"
	RejectChallengeFailed      Rejection = "challenge_failed"
	RejectChallengeCooldown    Rejection = "challenge_cooldown"
	RejectUpgradeRequired      Rejection = "challenge_upgrade_required"
	RejectIssuanceUnavailable  Rejection = "issuance_unavailable"
	RejectChallengeUnavailable Rejection = "challenge_unavailable"
)

// AppendAuthRejected appends an AUTH_REJECTED.
func AppendAuthRejected(dst []byte, reason Rejection) []byte {
	return appendMessage(append(dst, `{"type":"AUTH_REJECTED"`...), string(reason))
}

// appendMessage ends an object with its message field.
func appendMessage(dst []byte, message string) []byte {
	return append(appendString(dst, `,"message":"`, []byte(message)), '}')
}

func appendSizeAndExpiry(dst []byte, size, expiresAt int64) []byte {
	return appendInt(appendInt(dst, `,"size":`, size), `,"expires_at":`, expiresAt)
}

func appendSender(dst []byte, sender ID) []byte {
	dst = append(dst, `,"sender_id":"`...)
	if sender == Anonymous {
		return append(dst, anonymousName+`"`...)
	}
	return append(appendID(dst, &sender), '"')
}

// appendID is hex.AppendEncode, eight digits at a time.
func appendID(dst []byte, id *ID) []byte {
	const length = 2 * len(id)
	dst = slices.Grow(dst, length)[:len(dst)+length]
	digits := (*[length]byte)(dst[len(dst)-length:])
	for i := range len(id) / 4 {
		v := uint64(binary.LittleEndian.Uint32(id[4*i:]))
		v = (v | v<<16) & 0x0000ffff0000ffff
		v = (v | v<<8) & 0x00ff00ff00ff00ff
		v = (v>>4 | v<<8) & (0x0f * eachByte)
		letters := (v + 6*eachByte) >> 4 & eachByte
		binary.LittleEndian.PutUint64(digits[hex.EncodedLen(4*i):], v+'0'*eachByte+letters*('a'-'0'-10))
	}
	return dst
}

// appendString appends opening, which ends in a quote, then value and the closing quote.
func appendString(dst []byte, opening string, value []byte) []byte {
	return append(AppendText(append(dst, opening...), value), '"')
}

func appendOptional(dst []byte, opening string, value []byte) []byte {
	if len(value) == 0 {
		return dst
	}
	return appendString(dst, opening, value)
}

func appendInt(dst []byte, opening string, value int64) []byte {
	return strconv.AppendInt(append(dst, opening...), value, 10)
}
