package cluster

import (
	"encoding/binary"
	"errors"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// A batch is one pub/sub message: a header, and any number of records. Nodes of different formats
// form no link, and reach each other's users through the store.
const (
	wireFormat = 1
	headerSize = 1 + 8 + 4 + 4
)

var errMalformed = errors.New("a batch from another node is malformed, or of another release")

type header struct {
	from router.Node
	// session numbers the lives of a link, and count the sender's batches in this one.
	session, count uint32
}

func (h header) put(batch []byte) {
	batch[0] = wireFormat
	binary.BigEndian.PutUint64(batch[1:], uint64(h.from))
	binary.BigEndian.PutUint32(batch[9:], h.session)
	binary.BigEndian.PutUint32(batch[13:], h.count)
}

func parseHeader(batch []byte) (h header, records []byte, err error) {
	if len(batch) < headerSize || batch[0] != wireFormat {
		return h, nil, errMalformed
	}
	h = header{router.Node(binary.BigEndian.Uint64(batch[1:])), binary.BigEndian.Uint32(batch[9:]), binary.BigEndian.Uint32(batch[13:])}
	return h, batch[headerSize:], nil
}

type kind uint8

const (
	mail    kind = iota // a letter, to be reported on by its ticket
	taken               // it was written to a socket
	done                // it was confirmed or stored
	refused             // it was not
	typing
	moved   // the user is not served here
	nudge   // mail has been stored for the user
	refresh // their standing has changed
	ask     // their sockets have changed
	answer
	sweep // a nudge may have been missed
	goodbye
	probe // the user's sockets may be dead; it is answered like ask
	kinds
)

// The fields of a record, in the order in which they follow its kind.
const (
	hasTicket = 1 << iota
	hasCode
	hasUser
	hasLetter
)

var fields = [kinds]uint8{
	mail: hasTicket | hasUser | hasLetter, taken: hasTicket, done: hasTicket, refused: hasTicket | hasCode,
	typing: hasUser | hasLetter, moved: hasUser, nudge: hasUser, refresh: hasUser, ask: hasTicket | hasUser, answer: hasTicket,
	probe: hasTicket | hasUser,
}

type record struct {
	kind   kind
	ticket uint64
	code   uint8
	user   proto.ID
	// letter carries a typing status as its ContentType.
	letter store.Letter
}

func (r *record) appendTo(dst []byte) []byte {
	has := fields[r.kind]
	dst = append(dst, byte(r.kind))
	if has&hasTicket != 0 {
		dst = binary.AppendUvarint(dst, r.ticket)
	}
	if has&hasCode != 0 {
		dst = append(dst, r.code)
	}
	if has&hasUser != 0 {
		dst = append(dst, r.user[:]...)
	}
	if has&hasLetter != 0 {
		dst = store.AppendLetter(dst, &r.letter)
	}
	return dst
}

// parse reads the first record of data, which is not empty, and borrows from it.
func (r *record) parse(data []byte) (rest []byte, err error) {
	if r.kind, rest = kind(data[0]), data[1:]; r.kind >= kinds {
		return nil, errMalformed
	}
	has := fields[r.kind]
	if has&hasTicket != 0 {
		var n int
		if r.ticket, n = binary.Uvarint(rest); n <= 0 {
			return nil, errMalformed
		}
		rest = rest[n:]
	}
	if has&hasCode != 0 {
		if len(rest) == 0 {
			return nil, errMalformed
		}
		r.code, rest = rest[0], rest[1:]
	}
	if has&hasUser != 0 {
		if copy(r.user[:], rest) < len(r.user) {
			return nil, errMalformed
		}
		rest = rest[len(r.user):]
	}
	if has&hasLetter != 0 {
		r.letter.Recipient = r.user
		return store.ParseLetter(rest, &r.letter)
	}
	return rest, nil
}
