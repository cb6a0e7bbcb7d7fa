package sqldb

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Offers implements store.Offers. It picks a page by weight before it reads any letter, since
// Postgres sends every row of a result.
func (db *DB) Offers(ctx context.Context, recipient proto.ID, after store.Seq, maxBytes int) (letters []store.Letter, more bool, err error) {
	const offers = singles + `AND kind = $4 AND first_seq > $5 `
	var last int64
	err = db.read(ctx, func(t tx) error {
		letters, more, last = nil, false, int64(after)
		now, weight := db.now(), int64(0)
		t.query(`SELECT first_seq, weight `+offers+`ORDER BY first_seq`, func(r row) error {
			weight += r.int(1)
			if more = weight > int64(maxBytes) && last != int64(after); more {
				return errEnough
			}
			last = r.int(0)
			return nil
		}, db.whose(recipient, now, int64(store.Offer), int64(after))...)
		if err := t.wait(); err != nil || last == int64(after) {
			return err
		}
		t.query(`SELECT letters `+offers+`AND first_seq <= $6 ORDER BY first_seq`, db.lettersInto(recipient, &letters),
			db.whose(recipient, now, int64(store.Offer), int64(after), last)...)
		return nil
	})
	switch {
	case err != nil:
		return nil, false, err
	case more && len(letters) == 0: // the page is damaged, or was removed between the two queries
		return db.Offers(ctx, recipient, store.Seq(last), maxBytes)
	}
	return letters, more, nil
}
