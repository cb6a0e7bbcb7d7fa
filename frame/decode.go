package frame

import (
	"encoding/binary"
	"math"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"wiltkey-relay/frame/utf8stream"
)

// Kind is what an Event reports.
type Kind uint8

// The kinds of event. None means that the input is used up.
const (
	None Kind = iota
	Text
	Ping
	Pong
	Close
)

// Event is a piece of a text message, or a whole control frame. With no more than four fields and
// four words, it is passed in registers.
type Event struct {
	// Payload usually points into the decoder's input. A piece of text may be cut inside a rune,
	// and is empty only if it is the last. The payload of a Close is its reason.
	Payload []byte
	Kind    Kind
	Place
	// Code is that of a Close; NoStatus if it had none.
	Code Code
}

// Place marks the pieces that start and end a message. Each fragment is at least one piece.
type Place struct{ First, Last bool }

const (
	maskLen         = 4
	maxClientHeader = MaxHeader + maskLen
)

// Decoder reads the frames that one client sends. It serves one goroutine at a time, and the zero
// value is ready. Every socket holds one, so it is kept to 48 bytes.
type Decoder struct {
	left    int64       // payload bytes that the current frame still lacks
	total   int64       // the message's length, by the headers read so far
	control *cutControl // a control frame's payload, while it is cut across inputs

	// header collects a header that is cut across inputs. During a payload its first four bytes
	// are the masking key, turned to fit the next byte.
	header    [maxClientHeader]byte
	headerLen uint8

	first     byte // of the current frame's header; holds finBit and the opcode
	inPayload bool
	inMessage bool // a text message lacks its last piece
	started   bool // its first piece has been returned
	utf8      utf8stream.Validator
}

type cutControl struct {
	payload [maxShortLength]byte
	n       uint8
}

// MidMessage tells whether the input so far ends inside a message or a frame.
func (d *Decoder) MidMessage() bool { return d.inMessage || d.inPayload || d.headerLen > 0 }

// Next consumes n bytes of in, unmasking them in place, and returns at most one event. With None
// it has consumed all of in. A message longer than maxMessage is refused at the header that shows
// it. An error is a *Violation, after which the decoder must not be used again.
func (d *Decoder) Next(in []byte, maxMessage int64) (ev Event, n int, err error) {
	for n < len(in) {
		if !d.inPayload {
			used, violation := d.readHeader(in[n:], maxMessage)
			if n += used; violation != nil {
				return Event{}, n, violation
			}
			if !d.inPayload {
				break
			}
		}

		payload := in[n : n+int(min(d.left, int64(len(in)-n)))]
		n += len(payload)
		d.left -= int64(len(payload))
		d.inPayload = d.left > 0
		key, ascii := unmask(payload, binary.LittleEndian.Uint32(d.header[:]))
		binary.LittleEndian.PutUint32(d.header[:], key)

		if op := ws.OpCode(d.first & opcodeBits); op.IsControl() {
			ev, err = d.controlEvent(op, payload)
			return ev, n, err
		}
		last := !d.inPayload && d.first&finBit != 0
		if !ascii || !d.utf8.Complete() {
			if !d.utf8.Accept(payload) || last && !d.utf8.Complete() {
				return Event{}, n, ErrBadUTF8
			}
		}
		if len(payload) > 0 || last {
			first := !d.started
			d.started, d.inMessage = !last, !last
			return Event{Kind: Text, Payload: payload, Place: Place{first, last}}, n, nil
		}
	}
	return Event{}, n, nil
}

// readHeader consumes a header, or all of in if that ends sooner.
func (d *Decoder) readHeader(in []byte, maxMessage int64) (n int, violation *Violation) {
	header, held := in, int(d.headerLen)
	if held > 0 {
		header = d.header[:held+copy(d.header[held:], in)]
	}
	size := 2 + maskLen
	if len(header) >= 2 {
		if violation = d.checkStart(header[0], header[1]); violation != nil {
			return 0, violation
		}
		switch header[1] & lengthBits {
		case length16:
			size += 2
		case length64:
			size += 8
		}
	}
	if len(header) < size {
		d.headerLen = uint8(copy(d.header[:], header))
		return len(in), nil
	}

	length, least := int64(header[1]&lengthBits), int64(0)
	switch length {
	case length16:
		length, least = int64(binary.BigEndian.Uint16(header[2:])), maxShortLength+1
	case length64:
		length, least = int64(binary.BigEndian.Uint64(header[2:])), math.MaxUint16+1
	}
	if length < least { // not the shortest form, or the top bit is set
		return 0, ErrBadLength
	}
	if !ws.OpCode(header[0] & opcodeBits).IsControl() {
		if !d.inMessage {
			d.total = 0
		}
		if length > maxMessage-d.total {
			return 0, ErrTooBig
		}
		d.total += length
		d.inMessage = true
	}
	d.first, d.left, d.headerLen, d.inPayload = header[0], length, 0, true
	binary.LittleEndian.PutUint32(d.header[:], binary.LittleEndian.Uint32(header[size-maskLen:]))
	return size - held, nil
}

// checkStart judges the first two bytes of a header.
func (d *Decoder) checkStart(first, second byte) *Violation {
	switch op := ws.OpCode(first & opcodeBits); {
	case first&reservedBits != 0:
		return ErrReservedBits
	case second&maskBit == 0:
		return ErrUnmasked
	case op.IsReserved():
		return ErrReservedOpcode
	case op.IsControl():
		if first&finBit == 0 || second&lengthBits > maxShortLength {
			return ErrBadControl
		}
	case op == ws.OpContinuation:
		if !d.inMessage {
			return ErrStrayFragment
		}
	case d.inMessage:
		return ErrUnfinished
	case op == ws.OpBinary:
		return ErrBinary
	}
	return nil
}

// controlEvent takes a piece of a control frame, and returns the frame once it is whole.
func (d *Decoder) controlEvent(op ws.OpCode, payload []byte) (Event, error) {
	if d.inPayload && d.control == nil {
		d.control = new(cutControl)
	}
	if cut := d.control; cut != nil {
		cut.n += uint8(copy(cut.payload[cut.n:], payload))
		if d.inPayload {
			return Event{}, nil
		}
		payload, d.control = cut.payload[:cut.n], nil
	}

	switch {
	case op == ws.OpPing:
		return Event{Kind: Ping, Payload: payload}, nil
	case op == ws.OpPong:
		return Event{Kind: Pong, Payload: payload}, nil
	case len(payload) == 0:
		return Event{Kind: Close, Code: NoStatus}, nil
	case len(payload) == 1:
		return Event{}, ErrBadClose
	}
	code, reason := Code(binary.BigEndian.Uint16(payload)), payload[2:]
	switch {
	case !code.sendable():
		return Event{}, ErrBadClose
	case !utf8.Valid(reason):
		return Event{}, ErrBadUTF8
	}
	return Event{Kind: Close, Code: code, Payload: reason}, nil
}

// sendable tells whether a close frame may carry c: a registered code other than those that stand
// for a missing frame, or one from the ranges of libraries and applications.
func (c Code) sendable() bool {
	return c >= Normal && c <= UnsupportedData || c >= BadUTF8 && c <= 1014 || c >= 3000 && c <= 4999
}
