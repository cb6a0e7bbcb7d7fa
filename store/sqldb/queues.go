package sqldb

import (
	"context"
	"math"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Recipients implements store.Queues. It opens one parcel of each queue.
func (db *DB) Recipients(ctx context.Context, visit func([]proto.ID) error) error {
	for after := int64(math.MinInt64); ; {
		var ids []proto.ID
		last := after
		err := db.get(ctx, `SELECT fronts.queue, recipient FROM
			(SELECT queue, min(parcel) AS parcel FROM labels WHERE queue > $1 GROUP BY queue ORDER BY queue LIMIT 512) AS fronts
			JOIN parcels ON parcels.id = fronts.parcel`, func(r row) error {
			ids, last = append(ids, proto.ID(r.bytes(1))), max(last, r.int(0))
			return nil
		}, after)
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := visit(ids); err != nil {
			return err
		}
		after = last
	}
}

// Inlines implements store.Inlines.
func (db *DB) Inlines(ctx context.Context, recipient proto.ID) (letters []store.Letter, err error) {
	err = db.read(ctx, func(t tx) error {
		t.query(`SELECT letters `+singles+`AND kind = $4 ORDER BY first_seq`, db.lettersInto(recipient, &letters),
			db.whose(recipient, db.now(), int64(store.Inline))...)
		return nil
	})
	return letters, err
}
