package sqldb

import (
	"encoding/binary"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxParcelWeight bounds what is read and rewritten for the sake of one letter.
const maxParcelWeight = 32 << 10

func isClaim(kind store.Kind) bool { return kind == store.Offer || kind == store.Inline }

func sharesEnvelope(letter *store.Letter) bool {
	return letter.Kind == store.Message && letter.Body != uuid.Nil
}

// parcel is a row being put together, from letters in ascending order.
type parcel struct {
	label
	letters []byte
}

// weightInParcel is close to Weight, and the same with or without a shared envelope at hand.
func weightInParcel(letter *store.Letter) int64 {
	if sharesEnvelope(letter) {
		return int64(letter.Weight()-len(letter.Envelope)) + letter.Size
	}
	return int64(letter.Weight())
}

func (p *parcel) add(letter *store.Letter) {
	p.describe(letter)
	if sharesEnvelope(letter) {
		bare := *letter
		bare.Envelope = nil
		letter = &bare
	}
	p.letters = store.AppendLetter(p.letters, letter)
}

// insertParcels stores letters of one recipient, which are in ascending order.
func (l *ledger) insertParcels(queue accountKey, letters []*store.Letter) {
	for len(letters) > 0 {
		first, n, size := letters[0], 1, encodedSize(letters[0])
		for weight := weightInParcel(first); n < len(letters) && first.Kind == store.Message; n++ {
			if weight += weightInParcel(letters[n]); weight > maxParcelWeight || letters[n].Kind != store.Message {
				break
			}
			size += encodedSize(letters[n])
		}
		p := parcel{letters: l.buffer(size)}
		for _, letter := range letters[:n] {
			p.add(letter)
		}
		letters = letters[n:]

		l.totals.lastParcel++
		p.id = l.totals.lastParcel
		l.attach(queue, p.label)
		l.exec(`INSERT INTO parcels (id, queue, first_seq, kind, weight, expires, tag, recipient, letters)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
			p.id, int64(queue), int64(p.first), int64(p.kind), p.weight, p.expires, l.tagOf(queue, first), first.Recipient[:], p.letters)
	}
}

// encodedSize is a guess that is enough for most letters.
func encodedSize(letter *store.Letter) int {
	const fields = 72
	if sharesEnvelope(letter) {
		return fields + len(letter.ContentType)
	}
	return fields + len(letter.ContentType) + len(letter.Envelope)
}

// tagOf is what a nuke or claim is looked up by.
func (l *ledger) tagOf(queue accountKey, letter *store.Letter) []byte {
	switch {
	case letter.Kind == store.Nuke:
		return binary.BigEndian.AppendUint64(nil, uint64(l.salt.share(queue, &letter.Sender)))
	case isClaim(letter.Kind):
		return letter.MessageID[:]
	}
	return nil
}

func deleteParcel(t tx, id int64) { t.exec(`DELETE FROM parcels WHERE id = $1`, id) }

// parcelByID reads the recipient and the letters.
const parcelByID = `SELECT recipient, letters FROM parcels WHERE id = $1`

// openParcel calls each with the recipient and the letters of a parcel, if it is still there.
func openParcel(t tx, id int64, each func(recipient proto.ID, letters []byte)) {
	t.query(parcelByID, func(r row) error {
		each(idOf(r, 0), r.bytes(1))
		return nil
	}, id)
}
