// Package wire is the format of what bridged relays say to each other. docs/bridging.md describes it.
package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
)

// Protocol names this version of the format in the TLS handshake.
const Protocol = "wiltkey-bridge/1"

// ErrMalformed reports a message that breaks the format or one of its limits.
var ErrMalformed = errors.New("a malformed message")

// Message is one of this package's messages.
type Message interface {
	// code passes the fields through c, in order.
	code(c *coder)
	// limit is the most bytes that the message may take.
	limit() int
}

// coder writes fields or reads them, so that each layout is stated once. After a fault it reads zeros.
type coder struct {
	reading bool
	data    []byte // written so far, or left to read
	faulty  bool
}

func (c *coder) take(n int) []byte {
	if c.faulty = c.faulty || n > len(c.data); c.faulty || n == 0 {
		return nil
	}
	field := c.data[:n:n]
	c.data = c.data[n:]
	return field
}

func (c *coder) fixed(field []byte) {
	if c.reading {
		copy(field, c.take(len(field)))
	} else {
		c.data = append(c.data, field...)
	}
}

// number codes a value from 0 to most.
func number[T ~int | ~int64 | ~uint8](c *coder, value *T, most T) {
	if !c.reading {
		c.faulty = c.faulty || *value < 0 || *value > most
		c.data = binary.AppendUvarint(c.data, uint64(*value))
		return
	}
	read, n := binary.Uvarint(c.data)
	if c.faulty = c.faulty || n <= 0 || read > uint64(most); !c.faulty {
		*value, c.data = T(read), c.data[n:]
	}
}

// time codes a time of any unit, far enough from overflow to be added to.
func (c *coder) time(value *int64) { number(c, value, math.MaxInt64>>8) }

func (c *coder) flag(value *bool) {
	var bit uint8
	if *value {
		bit = 1
	}
	if number(c, &bit, 1); c.reading {
		*value = bit == 1
	}
}

func text[T ~[]byte](c *coder, field *T, most int) {
	n := len(*field)
	if number(c, &n, most); c.reading {
		*field = c.take(n)
	} else {
		c.fixed(*field)
	}
}

func list[T any](c *coder, items *[]T, most int, each func(*T, *coder)) {
	n := len(*items)
	number(c, &n, most)
	if c.reading && n > 0 && !c.faulty {
		*items = make([]T, n)
	}
	for i := range *items {
		each(&(*items)[i], c)
	}
}

// Append appends a message without its length. It fails for one that is beyond the format's limits.
func Append(dst []byte, m Message) ([]byte, error) {
	c := coder{data: dst}
	if m.code(&c); c.faulty || len(c.data)-len(dst) > m.limit() {
		return nil, ErrMalformed
	}
	return c.data, nil
}

// Parse reads all of data into a zero message, whose slices then point into data.
func Parse(data []byte, m Message) error {
	c := coder{reading: true, data: data}
	if m.code(&c); c.faulty || len(c.data) > 0 {
		return ErrMalformed
	}
	return nil
}

const lengthSize = 4

// Write sends a message behind its length, in pieces that let other streams have their turn.
func Write(w io.Writer, m Message) error {
	room := 64
	if batch, ok := m.(*Batch); ok {
		for i := range batch.Letters {
			room += batch.Letters[i].Weight()
		}
	}
	data, err := Append(make([]byte, lengthSize, room), m)
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(data, uint32(len(data)-lengthSize))
	for piece := range slices.Chunk(data, 32<<10) {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Read reads what Write has sent into a zero message.
func Read(r io.Reader, m Message) error {
	var length [lengthSize]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	n := binary.BigEndian.Uint32(length[:])
	if n > uint32(m.limit()) {
		return ErrMalformed
	}
	data := make([]byte, n)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	return Parse(data, m)
}
