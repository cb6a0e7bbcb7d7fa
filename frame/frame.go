// Package frame is the server's side of RFC 6455 over byte slices: the handshake, a decoder that
// resumes at any byte, and encoders. It does no I/O.
package frame

// Code is the status code of a close frame.
type Code uint16

// The codes that a relay sends or reports.
const (
	Normal          Code = 1000
	GoingAway       Code = 1001
	ProtocolError   Code = 1002
	UnsupportedData Code = 1003
	NoStatus        Code = 1005 // a close frame without a body
	BadUTF8         Code = 1007
	PolicyViolation Code = 1008
	TooBig          Code = 1009
	InternalError   Code = 1011
)

// Violation is a peer's breach of the protocol, to be answered by closing with Code.
type Violation struct {
	Code   Code
	Reason string
}

func (v *Violation) Error() string { return v.Reason }

// Everything that a Decoder refuses.
var (
	ErrReservedBits   = &Violation{ProtocolError, "a reserved bit is set"}
	ErrReservedOpcode = &Violation{ProtocolError, "the opcode is reserved"}
	ErrUnmasked       = &Violation{ProtocolError, "the frame is not masked"}
	ErrBadLength      = &Violation{ProtocolError, "the payload length is badly encoded"}
	ErrBadControl     = &Violation{ProtocolError, "a control frame is fragmented or over 125 bytes"}
	ErrStrayFragment  = &Violation{ProtocolError, "a continuation frame continues no message"}
	ErrUnfinished     = &Violation{ProtocolError, "a message starts inside another"}
	ErrBadClose       = &Violation{ProtocolError, "the close frame has an invalid code"}
	ErrBinary         = &Violation{UnsupportedData, "binary messages are not accepted"}
	ErrBadUTF8        = &Violation{BadUTF8, "the text is not valid UTF-8"}
	ErrTooBig         = &Violation{TooBig, "the message is too long"}
)

// The layout of a header's first two bytes.
const (
	finBit       = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0f

	maskBit    = 0x80
	lengthBits = 0x7f

	maxShortLength = 125 // also the most that a control frame carries
	length16       = 126
	length64       = 127
)
