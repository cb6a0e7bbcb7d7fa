package sqldb

import (
	"bytes"
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Walk implements store.Walker.
func (db *DB) Walk(ctx context.Context, visit func([]store.Letter) error) error {
	var after, last int64
	if err := db.get(ctx, `SELECT last_parcel FROM totals`, intInto(&last)); err != nil {
		return err
	}
	for {
		var letters []store.Letter
		var size int
		err := db.get(ctx, `SELECT id, recipient, letters FROM parcels WHERE id > $1 AND id <= $2 AND weight > 0
			AND`+notInTrash+`ORDER BY id LIMIT 64`, func(r row) error {
			after, size = r.int(0), size+len(r.bytes(2))
			db.eachLetter(idOf(r, 1), bytes.Clone(r.bytes(2)), func(letter *store.Letter) { letters = append(letters, *letter) })
			if size >= choreWeight {
				return errEnough
			}
			return nil
		}, after, last)
		if err != nil || size == 0 {
			return err
		}
		if err := visit(letters); err != nil {
			return err
		}
	}
}

// CountLetters returns how many letters wait. It reads the ledger, and none of the mail.
func (db *DB) CountLetters(ctx context.Context) (int64, error) {
	const accountsOfALetter = 3 // its share, its queue and its payer
	var n int64
	err := db.read(ctx, func(t tx) error {
		var log usageLog
		t.query(`SELECT CAST(sum(messages) AS BIGINT) FROM usage`, intInto(&n))
		err := log.catchUp(t)
		for _, sector := range log.balances {
			for key, logged := range sector {
				n += logged.Messages
				t.query(`SELECT messages FROM usage WHERE account = $1`, func(r row) error {
					n -= r.int(0)
					return nil
				}, int64(key))
			}
		}
		return err
	})
	return n / accountsOfALetter, err
}

// WalkAuthors shows how many bytes of stories each author has, a slice of the authors at a time.
func (db *DB) WalkAuthors(ctx context.Context, visit func(author proto.ID, bytes int64)) error {
	for after, more := []byte{}, true; more; {
		more = false
		err := db.get(ctx, `SELECT author, CAST(sum(bytes_used) AS BIGINT) FROM stories WHERE author > $1
			GROUP BY author ORDER BY author LIMIT 256`, func(r row) error {
			author := idOf(r, 0)
			after, more = author[:], true
			visit(author, r.int(1))
			return nil
		}, after)
		if err != nil {
			return err
		}
	}
	return nil
}
