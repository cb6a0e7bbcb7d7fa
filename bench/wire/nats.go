package wire

import (
	"bytes"
	"fmt"
	"strconv"
)

// Operation is one thing that a NATS server says. Its slices point into the parsed bytes.
type Operation struct {
	Line                    []byte // without its line end
	Subject, Reply, Payload []byte // of a MSG
	Size                    int    // on the wire; 0 if it is not all there yet
}

// CutOperation parses the operation at the front of data.
func CutOperation(data []byte) (Operation, error) {
	line, rest, whole := bytes.Cut(data, []byte("\r\n"))
	if !whole {
		return Operation{}, nil
	}
	op := Operation{Line: line, Size: len(line) + 2}
	fields, isMessage := bytes.CutPrefix(line, []byte("MSG "))
	if !isMessage {
		return op, nil
	}
	space := []byte(" ")
	op.Subject, fields, _ = bytes.Cut(fields, space)
	_, fields, _ = bytes.Cut(fields, space) // the subscription's id
	if reply, length, hasReply := bytes.Cut(fields, space); hasReply {
		op.Reply, fields = reply, length
	}
	length, err := strconv.ParseUint(string(fields), 10, 30)
	if err != nil {
		return Operation{}, fmt.Errorf("malformed NATS line %q", line)
	}
	if len(rest) < int(length)+2 {
		return Operation{}, nil
	}
	op.Payload = rest[:length]
	op.Size += int(length) + 2
	return op, nil
}
