package sqldb

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// labelsPerRound is the LIMIT in fetchRound.
const labelsPerRound = 256

// cursor reads the front of one queue in rounds: list labels, open parcels, add shared envelopes.
// Parcels may interleave, so a page ends before the first Seq of the first parcel left unopened.
type cursor struct {
	*store.Query
	db    *DB
	page  *store.Page
	queue int64
	now   int64

	held   []label   // that are still to be listed
	open   statement // reads a parcel
	from   store.Seq // where the next round starts
	weight int64     // of the parcels chosen so far
	// Of this round:
	listed  int
	chosen  []int64
	stopped bool // at a parcel that starts at from, and has a letter to deliver
}

// Fetch implements store.Mail.
func (db *DB) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	pages := make([]store.Page, len(queries))
	err := db.read(ctx, func(t tx) error {
		now := db.now()
		cursors := make([]*cursor, len(queries))
		for i := range queries {
			queue := db.queueOf(queries[i].Recipient)
			c := &cursor{Query: &queries[i], db: db, page: &pages[i], queue: queue, now: now, open: parcelByID}
			if c.held = db.held.of(accountKey(queue)); len(c.held) > 0 {
				c.open = parcelByID + ` AND` + notInTrash // Held labels are older than the snapshot.
			}
			cursors[i] = c
		}
		for len(cursors) > 0 {
			if err := fetchRound(t, cursors); err != nil {
				return err
			}
			cursors = slices.DeleteFunc(cursors, (*cursor).finish)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return pages, nil
}

func fetchRound(t tx, cursors []*cursor) error {
	for _, c := range cursors {
		c.listed, c.chosen, c.stopped = 0, nil, false
		t.query(`SELECT parcel, first_seq, last_seq, kind, weight, expires FROM labels
			WHERE queue = $1 AND first_seq >= $2 ORDER BY first_seq LIMIT 256`, c.list, c.queue, int64(c.from))
	}
	if err := t.wait(); err != nil {
		return err
	}
	for _, c := range cursors {
		if c.listed < labelsPerRound {
			c.listHeld(math.MaxInt64)
		}
		for _, id := range c.chosen {
			t.query(c.open, c.take, id)
		}
	}
	if err := t.wait(); err != nil {
		return err
	}
	return addEnvelopes(t, cursors)
}

func (c *cursor) skips(seq store.Seq) bool {
	_, skipped := slices.BinarySearch(c.Skip, seq)
	return skipped
}

// list takes the next row of labels, and the held labels that belong before it.
func (c *cursor) list(r row) error {
	p := labelOf(r)
	c.listed++
	if c.listHeld(p.first); !c.stopped {
		c.choose(&p)
	}
	if c.stopped {
		return errEnough
	}
	return nil
}

func (c *cursor) listHeld(before store.Seq) {
	for !c.stopped && len(c.held) > 0 && c.held[0].first < before {
		if c.choose(&c.held[0]); !c.stopped {
			c.held = c.held[1:]
		}
	}
}

func (c *cursor) choose(p *label) {
	// Two labels start at one Seq if a held one has become a row meanwhile, or a damaged letter was stored
	// again. A round that stopped between them would begin with both again.
	mayStop := c.weight > 0 && p.first >= c.from
	c.from = p.first + 1
	firstIsDue := p.expires > c.now && !c.skips(p.first)
	single := p.first == p.last
	switch room := int64(c.MaxBytes) - c.weight; {
	case p.kind == store.Inline:
		c.page.HasInline = c.page.HasInline || p.expires > c.now
	case single && !firstIsDue:
	case firstIsDue && mayStop && (room <= 0 || single && p.weight > room):
		c.from, c.stopped = p.first, true
	default:
		c.chosen = append(c.chosen, p.id)
		c.weight += p.weight
	}
}

func (c *cursor) take(r row) error {
	if idOf(r, 0) != c.Recipient {
		return nil
	}
	if c.page.Letters == nil {
		const usualWeight = 512
		c.page.Letters = make([]store.Letter, 0, min(int(c.weight/usualWeight), len(c.chosen)*maxParcelWeight/usualWeight))
	}
	c.db.eachLetter(c.Recipient, bytes.Clone(r.bytes(1)), func(letter *store.Letter) {
		if letter.Expires > c.now && !c.skips(letter.Seq) {
			c.page.Letters = append(c.page.Letters, *letter)
		}
	})
	return nil
}

// addEnvelopes completes the letters of broadcasts, reading each envelope once.
func addEnvelopes(t tx, cursors []*cursor) error {
	lacksEnvelope := func(letter *store.Letter) bool { return sharesEnvelope(letter) && letter.Envelope == nil }
	var lacking map[store.BodyID][]*store.Letter
	for _, c := range cursors {
		for i := range c.page.Letters {
			if letter := &c.page.Letters[i]; lacksEnvelope(letter) {
				if lacking == nil {
					lacking = map[store.BodyID][]*store.Letter{}
				}
				lacking[letter.Body] = append(lacking[letter.Body], letter)
			}
		}
	}
	if lacking == nil {
		return nil
	}
	for body, letters := range lacking {
		t.query(`SELECT envelope FROM envelopes WHERE body = $1`, func(r row) error {
			envelope := notNull(bytes.Clone(r.bytes(0)))
			for _, letter := range letters {
				letter.Envelope = envelope
			}
			return nil
		}, body[:])
	}
	err := t.wait()
	for _, c := range cursors { // What still lacks its envelope has been removed meanwhile.
		c.page.Letters = slices.DeleteFunc(c.page.Letters, func(letter store.Letter) bool { return lacksEnvelope(&letter) })
	}
	return err
}

// finish cuts the page to size, or tells that it takes another round.
func (c *cursor) finish() bool {
	if !c.stopped && c.listed == labelsPerRound {
		return false
	}
	letters := inOrder(c.page.Letters)
	n, room := 0, c.MaxBytes
	for ; n < len(letters) && (!c.stopped || letters[n].Seq < c.from); n++ {
		if room -= letters[n].Weight(); room < 0 && n > 0 {
			break
		}
	}
	if n == 0 && c.stopped { // The parcels held nothing to deliver before the next.
		c.page.Letters, c.weight = letters, 0
		return false
	}
	c.page.Letters, c.page.More = letters[:n], c.stopped || n < len(letters)
	return true
}

// inOrder sorts letters, and drops the repeats that come of a parcel whose label changed meanwhile.
func inOrder(letters []store.Letter) []store.Letter {
	for i := 1; i < len(letters); i++ {
		if letters[i-1].Seq >= letters[i].Seq {
			slices.SortFunc(letters, func(a, b store.Letter) int { return cmp.Compare(a.Seq, b.Seq) })
			return slices.CompactFunc(letters, func(a, b store.Letter) bool { return a.Seq == b.Seq })
		}
	}
	return letters
}

// HasNotifiable implements store.Mail.
func (db *DB) HasNotifiable(ctx context.Context, recipient proto.ID) (waiting bool, err error) {
	err = db.read(ctx, func(t tx) error {
		queue, now := db.queueOf(recipient), db.now()
		if waiting = slices.ContainsFunc(db.held.of(accountKey(queue)), func(p label) bool { return p.notifiableUntil > now }); !waiting {
			t.query(`SELECT 1 FROM labels WHERE queue = $1 AND notifiable_until > $2 LIMIT 1`, found(&waiting), queue, now)
		}
		return nil
	})
	return waiting, err
}
