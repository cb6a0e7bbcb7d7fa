package redis

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// tag stands for an id in totals, in half the room.
type tag [16]byte

func tagOf(id *proto.ID) tag { return xxh3.Hash128(id[:]).Bytes() }

// header is what the scripts know of a letter. It starts each member of a queue's sorted set,
// big-endian so that members sort by Seq, and the encoded letter follows.
type header struct {
	seq                   store.Seq
	notifiable            byte
	expires, size, weight uint32
	sender, payer         tag
}

const headerSize = 8 + 1 + 3*4 + 2*len(tag{})

// footprint is what a letter counts against the relay's storage: about the room that it takes, so
// that neither escapes nor empty letters outgrow the limit.
func (h *header) footprint() int64 { return int64(max(h.size, h.weight)) }

func headerOf(letter *store.Letter) header {
	h := header{
		seq: letter.Seq, expires: clamp32(letter.Expires), size: clamp32(letter.Size), weight: uint32(letter.Weight()),
		sender: tagOf(&letter.Sender), payer: tagOf(&letter.Payer),
	}
	if letter.Notifiable() {
		h.notifiable = 1
	}
	return h
}

func decodeHeader(packed []byte) header {
	be := binary.BigEndian
	return header{
		seq: store.Seq(be.Uint64(packed)), notifiable: packed[8],
		expires: be.Uint32(packed[9:]), size: be.Uint32(packed[13:]), weight: be.Uint32(packed[17:]),
		sender: tag(packed[21:]), payer: tag(packed[37:]),
	}
}

// memberRoom is a capacity that spares appendMember from growing its buffer.
func memberRoom(letter *store.Letter) int {
	const fields = 128
	return headerSize + fields + len(letter.ContentType) + len(letter.Envelope)
}

func appendMember(to []byte, h *header, letter *store.Letter) []byte {
	be := binary.BigEndian
	to = append(be.AppendUint64(to, uint64(h.seq)), h.notifiable)
	to = be.AppendUint32(be.AppendUint32(be.AppendUint32(to, h.expires), h.size), h.weight)
	return store.AppendLetter(append(append(to, h.sender[:]...), h.payer[:]...), letter)
}

// decodeMember returns a letter that points into member.
func decodeMember(recipient proto.ID, member []byte) (store.Letter, error) {
	letter := store.Letter{Recipient: recipient}
	_, err := store.ParseLetter(member[min(headerSize, len(member)):], &letter)
	return letter, err
}
