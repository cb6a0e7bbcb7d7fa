package sqldb

import (
	"math"

	"wiltkey-relay/store"
)

// label describes a parcel, so that a queue can be searched without touching its letters. It is
// either a row of labels, or one of the heldLabels.
type label struct {
	id              int64
	first, last     store.Seq
	kind            store.Kind
	weight          int64
	expires         int64 // when the first letter does
	notifiableUntil int64
}

// labelOf reads the columns id, first_seq, last_seq, kind, weight and expires.
func labelOf(r row) label {
	return label{
		id: r.int(0), first: store.Seq(r.int(1)), last: store.Seq(r.int(2)),
		kind: store.Kind(r.int(3)), weight: r.int(4), expires: r.int(5),
	}
}

func (p *label) describe(letter *store.Letter) {
	if p.weight == 0 {
		p.first, p.kind, p.expires = letter.Seq, letter.Kind, math.MaxInt64
	}
	p.last = letter.Seq
	p.weight += weightInParcel(letter)
	p.expires = min(p.expires, letter.Expires)
	if letter.Notifiable() {
		p.notifiableUntil = max(p.notifiableUntil, letter.Expires)
	}
}

func (p *label) insert(t tx, queue accountKey) {
	t.exec(`INSERT INTO labels VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		int64(queue), int64(p.first), p.id, int64(p.last), int64(p.kind), p.weight, p.expires, p.notifiableUntil)
}

// attach labels a new parcel.
func (l *ledger) attach(queue accountKey, p label) {
	if l.db.held == nil {
		p.insert(l, queue)
	} else {
		l.db.held.add(l, queue, p)
	}
}

// relabel replaces a parcel's label, or drops it if kept has no weight.
func (l *ledger) relabel(queue accountKey, was, kept label) {
	switch {
	case l.db.held.replace(l, queue, kept):
		return
	case was.weight == 0: // No letter tells where the label is.
		l.exec(`DELETE FROM labels WHERE queue = $1 AND parcel = $2`, int64(queue), was.id)
	default:
		l.exec(`DELETE FROM labels WHERE queue = $1 AND first_seq = $2 AND parcel = $3`, int64(queue), int64(was.first), was.id)
	}
	if kept.weight > 0 {
		kept.insert(l, queue)
	}
}
