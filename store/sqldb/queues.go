package sqldb

import (
	"context"
	"math"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Recipients implements store.Queues. It opens one parcel of each queue.
func (db *DB) Recipients(ctx context.Context, visit func([]proto.ID) error) error {
	if err := db.heldRecipients(ctx, visit); err != nil { // first, since labels move from there to the table
		return err
	}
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

func (db *DB) heldRecipients(ctx context.Context, visit func([]proto.ID) error) error {
	for sector := 0; db.held != nil && sector < sectors; sector++ {
		queues := db.held.inSector(uint8(sector))
		if len(queues) == 0 {
			continue
		}
		var ids []proto.ID
		err := db.read(ctx, func(t tx) error {
			for _, labels := range queues {
				for i, n := 0, len(ids); i < len(labels) && len(ids) == n; i++ { // A parcel may have gone meanwhile.
					t.query(`SELECT recipient FROM parcels WHERE id = $1`, idsInto(&ids), labels[i].id)
				}
			}
			return nil
		})
		if err == nil && len(ids) > 0 {
			err = visit(ids)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
