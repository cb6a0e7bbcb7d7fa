package importer

import (
	"encoding/hex"
	"strconv"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
)

// row reads the values of a source's row in order, and keeps the first fault. NULL reads as empty.
type row struct {
	names  []string
	values [][]byte
	zone   *time.Location
	read   int
	err    error
}

func (r *row) text() string {
	r.read++
	return string(r.values[r.read-1])
}

// nextIsEmpty passes over an empty value.
func (r *row) nextIsEmpty() bool {
	empty := len(r.values[r.read]) == 0
	if empty {
		r.read++
	}
	return empty
}

// require faults the value that was read last.
func (r *row) require(ok bool, what string) {
	if !ok && r.err == nil {
		r.err = bad("%s is not %s", r.names[r.read-1], what)
	}
}

func (r *row) hex(size int) []byte {
	value, err := hex.DecodeString(r.text())
	r.require(err == nil && len(value) == size, strconv.Itoa(2*size)+" hex digits")
	return append(value, make([]byte, size)...)[:size]
}

func (r *row) id() proto.ID { return proto.ID(r.hex(len(proto.ID{}))) }

func (r *row) uuid() uuid.UUID {
	id, err := uuid.Parse(r.text())
	r.require(err == nil, "a UUID")
	return id
}

// spelled reads a text, and spells it for JSON.
func (r *row) spelled() proto.Text { return proto.AppendText(nil, []byte(r.text())) }

func (r *row) number() int64 {
	n, err := strconv.ParseInt(r.text(), 10, 64)
	r.require(err == nil && n >= 0, "a number")
	return n
}

// time reads a timestamp, a date or Unix seconds.
func (r *row) time() time.Time {
	text := r.text()
	for _, layout := range [...]string{time.DateTime, time.DateOnly, time.DateTime + "Z07", time.DateTime + "Z07:00"} {
		if t, err := time.ParseInLocation(layout, text, r.zone); err == nil {
			return t
		}
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	r.require(err == nil, "a time")
	return time.Unix(seconds, 0)
}

func (r *row) unix() int64 { return r.time().Unix() }
