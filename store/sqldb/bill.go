package sqldb

import (
	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// bill is what one letter is counted in.
type bill struct {
	share, queue, payer *account
	body                *body // or nil
}

// biller makes the bills of one recipient's letters. It remembers the last, because letters come in
// runs from one sender.
type biller struct {
	last          bill
	sender, payer proto.ID
}

func (l *ledger) biller(recipient *proto.ID) biller {
	return biller{last: bill{queue: l.account(l.salt.queue(recipient))}}
}

func (b *biller) bill(l *ledger, letter *store.Letter) bill {
	if b.last.share == nil || b.sender != letter.Sender {
		b.sender, b.last.share = letter.Sender, l.account(l.salt.share(b.last.queue.key, &letter.Sender))
	}
	if b.last.payer == nil || b.payer != letter.Payer {
		b.payer, b.last.payer = letter.Payer, l.account(l.salt.payer(&letter.Payer))
	}
	bill := b.last
	if letter.Body != uuid.Nil {
		bill.body = l.body(letter.Body)
	}
	return bill
}

// cost is the bytes that a letter adds to its share and queue, to its payer, and to the relay. A
// body is not part of it.
type cost struct{ queued, paid, footprint int64 }

// costOf charges the relay for what is really stored, so that neither escapes nor empty letters
// outgrow MaxStorage.
func costOf(letter *store.Letter) cost {
	const record = 128 // a letter's other fields, and its part of the rows around it
	switch {
	case isClaim(letter.Kind):
		return cost{footprint: record + int64(len(letter.Envelope))}
	case sharesEnvelope(letter):
		return cost{queued: letter.Size, footprint: record}
	}
	return cost{letter.Size, letter.Size, record + envelopeFootprint(letter)}
}

func envelopeFootprint(letter *store.Letter) int64 {
	return max(letter.Size, int64(len(letter.Envelope)))
}

// count adds a letter to its accounts, or with a sign of -1 takes it out.
func (l *ledger) count(b bill, c cost, sign int64) {
	b.share.add(sign, sign*c.queued)
	b.queue.add(sign, sign*c.queued)
	b.payer.add(sign, sign*c.paid)
	l.totals.used += sign * c.footprint
	if b.body != nil {
		b.body.newClaims += sign
	}
}
