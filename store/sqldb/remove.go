package sqldb

import (
	"bytes"
	"cmp"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// search looks for letters of one recipient.
type search struct {
	recipient proto.ID
	queue     accountKey
	seqs      []store.Seq // not empty
	parcels   []int64
}

func (s *search) wants(letter *store.Letter) bool {
	_, wanted := slices.BinarySearch(s.seqs, letter.Seq)
	return wanted && letter.Recipient == s.recipient
}

func (s *search) consider(parcel int64, first, last store.Seq) {
	if i, _ := slices.BinarySearch(s.seqs, first); i < len(s.seqs) && s.seqs[i] <= last {
		s.parcels = append(s.parcels, parcel)
	}
}

// locate finds for each search the parcels that may hold its letters.
func (l *ledger) locate(searches []*search) error {
	for _, s := range searches {
		slices.Sort(s.seqs)
		for _, p := range l.db.held.current(s.queue) {
			s.consider(p.id, p.first, p.last)
		}
		l.query(`SELECT parcel, first_seq, last_seq FROM labels WHERE queue = $1 AND first_seq <= $2 AND last_seq >= $3`, func(r row) error {
			s.consider(r.int(0), store.Seq(r.int(1)), store.Seq(r.int(2)))
			return nil
		}, int64(s.queue), int64(s.seqs[len(s.seqs)-1]), int64(s.seqs[0]))
	}
	return l.wait()
}

func (l *ledger) remove(removals []store.Removal) error {
	var searches []*search
	byRecipient := make(map[proto.ID]*search, len(removals))
	for _, removal := range removals {
		if len(removal.Seqs) == 0 {
			continue
		}
		s := byRecipient[removal.Recipient]
		if s == nil {
			s = &search{recipient: removal.Recipient, queue: l.salt.queue(&removal.Recipient)}
			byRecipient[removal.Recipient] = s
			searches = append(searches, s)
		}
		s.seqs = append(s.seqs, removal.Seqs...)
	}
	if err := l.locate(searches); err != nil {
		return err
	}
	var cuts []cut
	for _, s := range searches {
		wants := s.wants
		for _, id := range s.parcels {
			cuts = append(cuts, cut{id, wants})
		}
	}
	return l.cut(cuts)
}

// cut names a parcel, and the letters that go from it.
type cut struct {
	parcel int64
	goes   func(*store.Letter) bool
}

// remainder is what a cut leaves of a parcel.
type remainder struct {
	queue accountKey
	was   label
	kept  parcel

	unreadable []byte
}

// cut deletes letters, and rewrites the parcels that keep some. It takes each parcel once, and
// needs the totals to have been read.
func (l *ledger) cut(cuts []cut) error {
	// In slices, which bounds the remainders in memory.
	const slice = 256
	slices.SortFunc(cuts, func(a, b cut) int { return cmp.Compare(a.parcel, b.parcel) })
	billers := map[proto.ID]*biller{}
	remainders := make([]remainder, 0, min(len(cuts), slice))
	for cuts := range slices.Chunk(cuts, slice) {
		for _, c := range cuts {
			openParcel(l, c.parcel, func(recipient proto.ID, letters []byte) {
				b := billers[recipient]
				if b == nil {
					b = new(l.biller(&recipient))
					billers[recipient] = b
				}
				r := remainder{queue: b.last.queue.key, was: label{id: c.parcel}, kept: parcel{label: label{id: c.parcel}}}
				unreadable := l.db.eachLetter(recipient, letters, func(letter *store.Letter) {
					r.was.describe(letter)
					if c.goes(letter) {
						l.count(b.bill(l, letter), costOf(letter), -1)
					} else {
						r.kept.add(letter)
					}
				})
				if r.unreadable = bytes.Clone(unreadable); r.kept.weight < r.was.weight || r.unreadable != nil {
					remainders = append(remainders, r)
				}
			})
		}
		if err := l.wait(); err != nil {
			return err
		}
		for i := range remainders {
			remainders[i].save(l)
		}
		remainders = remainders[:0]
	}
	return nil
}

func (r *remainder) save(l *ledger) {
	if r.unreadable != nil {
		l.setAside(r.was.id, r.unreadable)
	}
	l.relabel(r.queue, r.was, r.kept.label)
	switch p := &r.kept; {
	case r.was.weight == 0:
		deleteParcel(l, r.was.id)
	case p.weight == 0:
		l.discard(r.was)
	default:
		l.exec(`UPDATE parcels SET first_seq = $2, weight = $3, expires = $4, letters = $5 WHERE id = $1`,
			p.id, int64(p.first), p.weight, p.expires, p.letters)
	}
}
