package sqldb

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Commit implements store.Mail.
func (db *DB) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	refusals := make([]error, len(letters))
	if len(letters)+len(removals) == 0 {
		return refusals, nil
	}
	err := db.withLedger(ctx, func(l *ledger) error {
		replaced, err := l.accept(letters, refusals)
		if err != nil {
			return err
		}
		return l.remove(append(replaced, removals...))
	})
	if err == nil {
		return refusals, nil
	}
	for i := range refusals {
		refusals[i] = err
	}
	switch {
	case len(removals) == 0:
		err = nil
	case len(letters) > 0 && errors.Is(err, store.ErrStorageFull):
		_, err = db.Commit(ctx, nil, removals) // which is what makes room
	}
	return refusals, err
}

// intake gathers one recipient's letters of a commit.
type intake struct {
	recipient *proto.ID
	biller
	seqs     []store.Seq // of all that are offered
	present  map[store.Seq]bool
	nukes    map[proto.ID]*store.Seq // the latest of each sender who sends one now, or 0
	accepted []*store.Letter         // in ascending order
}

// accept admits and inserts letters. It returns the nukes that they replace.
func (l *ledger) accept(letters []store.Letter, refusals []error) (replaced []store.Removal, err error) {
	type arrival struct {
		*intake
		bill bill
	}
	arrivals := make([]arrival, len(letters))
	byRecipient := map[proto.ID]*intake{}
	var intakes []*intake
	var in *intake
	for i := range letters {
		letter := &letters[i]
		if in == nil || *in.recipient != letter.Recipient {
			if in = byRecipient[letter.Recipient]; in == nil {
				in = &intake{recipient: &letter.Recipient, biller: l.biller(&letter.Recipient)}
				byRecipient[letter.Recipient] = in
				intakes = append(intakes, in)
			}
		}
		in.seqs = append(in.seqs, letter.Seq)
		arrivals[i] = arrival{in, in.bill(l, letter)}
		if letter.Kind == store.Nuke {
			in.findNuke(l, letter)
		}
	}
	if err := l.load(); err != nil {
		return nil, err
	}
	if err := l.findPresent(intakes); err != nil {
		return nil, err
	}

	for i, a := range arrivals {
		letter := &letters[i]
		refusals[i] = nil
		at, repeated := a.place(letter.Seq)
		if repeated || letter.Kind == store.Nuke && *a.nukes[letter.Sender] > letter.Seq {
			continue
		}
		if refusals[i] = l.admit(letter, a.bill); refusals[i] != nil {
			continue
		}
		a.accepted = slices.Insert(a.accepted, at, letter)
		if letter.Kind == store.Nuke {
			latest := a.nukes[letter.Sender]
			if *latest != 0 {
				replaced = append(replaced, store.Removal{Recipient: letter.Recipient, Seqs: []store.Seq{*latest}})
			}
			*latest = letter.Seq
		}
	}
	for _, in := range intakes {
		l.insertParcels(in.last.queue.key, in.accepted)
	}
	return replaced, nil
}

func (in *intake) findNuke(l *ledger, letter *store.Letter) {
	if in.nukes == nil {
		in.nukes = map[proto.ID]*store.Seq{}
	}
	latest := new(store.Seq)
	in.nukes[letter.Sender] = latest
	l.query(`SELECT first_seq FROM parcels WHERE queue = $1 AND tag = $2 AND kind > 0 AND recipient = $3`, func(r row) error {
		*latest = store.Seq(r.int(0))
		return nil
	}, int64(in.last.queue.key), l.tagOf(in.last.queue.key, letter), letter.Recipient[:])
}

// findPresent looks for letters that are stored already. Most are later than their whole queue,
// and need no look.
func (l *ledger) findPresent(intakes []*intake) error {
	var searches []*search
	var searchers []*intake
	for _, in := range intakes {
		queue := in.last.queue
		in.accepted = make([]*store.Letter, 0, len(in.seqs))
		if late := slices.DeleteFunc(in.seqs, func(seq store.Seq) bool { return seq > queue.stored.lastSeq }); len(late) > 0 {
			in.present = map[store.Seq]bool{}
			searches = append(searches, &search{recipient: *in.recipient, queue: queue.key, seqs: late})
			searchers = append(searchers, in)
		}
	}
	if err := l.locate(searches); err != nil {
		return err
	}
	for i, s := range searches {
		for _, id := range s.parcels {
			openParcel(l, id, func(recipient proto.ID, letters []byte) {
				l.db.eachLetter(recipient, letters, func(letter *store.Letter) {
					if s.wants(letter) {
						searchers[i].present[letter.Seq] = true
					}
				})
			})
		}
	}
	return l.wait()
}

// place tells where seq belongs among the accepted letters, or that the queue has it already.
func (in *intake) place(seq store.Seq) (at int, repeated bool) {
	at = len(in.accepted)
	if at > 0 && in.accepted[at-1].Seq >= seq {
		at, repeated = slices.BinarySearchFunc(in.accepted, seq, func(l *store.Letter, seq store.Seq) int { return cmp.Compare(l.Seq, seq) })
	}
	return at, repeated || in.present[seq]
}

// admit counts a letter, or returns why it is refused.
func (l *ledger) admit(letter *store.Letter, b bill) error {
	shares := sharesEnvelope(letter)
	if isClaim(letter.Kind) && (b.body == nil || !b.body.claimable(l.now)) || shares && b.body.isFile {
		return store.ErrNotFound
	}
	c := costOf(letter)
	bringsEnvelope := shares && !b.body.exists
	if !letter.Forced && letter.Kind != store.Nuke {
		paid, footprint := c.paid, c.footprint
		if bringsEnvelope {
			paid, footprint = letter.Size, footprint+envelopeFootprint(letter)
		}
		waiting := store.Waiting{
			Share: b.share.usage(), Queue: b.queue.usage(), Sender: b.payer.usage(),
			Relay: l.totals.used + footprint - paid,
		}.And(letter.Elsewhere)
		if err := waiting.Admit(c.queued, paid, l.maxStorage); err != nil {
			return err
		}
	}
	if bringsEnvelope {
		b.body.createEnvelope(l, letter, b.payer)
	}
	l.count(b, c, +1)
	b.queue.latest = max(b.queue.latest, letter.Seq)
	l.totals.lastSeq = max(l.totals.lastSeq, int64(letter.Seq))
	return nil
}
