package sqldb

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Device implements store.Devices.
func (db *DB) Device(ctx context.Context, id proto.ID) (device store.Device, standing store.Standing, err error) {
	err = db.read(ctx, func(t tx) error {
		t.query(`SELECT current_hash, current_expires, previous_hash, previous_expires FROM devices WHERE id = $1`, func(r row) error {
			copy(device.Current.Hash[:], r.bytes(0))
			copy(device.Previous.Hash[:], r.bytes(2))
			device.Current.Expires, device.Previous.Expires = r.int(1), r.int(3)
			return nil
		}, id[:])
		readStanding(t, &id, &standing)
		return nil
	})
	return device, standing, err
}

// SwapDevice implements store.Devices.
func (db *DB) SwapDevice(ctx context.Context, id proto.ID, was store.TokenHash, next store.Device) (bool, error) {
	const set = `SET current_hash = $2, current_expires = $3, previous_hash = $4, previous_expires = $5
		WHERE devices.id = $1 AND devices.current_hash = $6 RETURNING 1`
	swap := statement(`UPDATE devices ` + set)
	if was == (store.TokenHash{}) {
		swap = `INSERT INTO devices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE ` + set
	}
	return db.changes(ctx, swap, id[:], next.Current.Hash[:], next.Current.Expires, next.Previous.Hash[:], next.Previous.Expires, was[:])
}
