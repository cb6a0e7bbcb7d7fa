package sqldb

import (
	"bytes"
	"context"
)

// Secret implements store.Secrets.
func (db *DB) Secret(ctx context.Context, name string, fresh []byte) (value []byte, err error) {
	err = db.write(ctx, func(t tx) (err error) {
		value, err = secret(t, name, fresh)
		return err
	})
	if err != nil {
		return nil, err
	}
	return value, nil
}

func secret(t tx, name string, fresh []byte) (value []byte, err error) {
	t.exec(`INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (name) DO NOTHING`, name, notNull(fresh))
	t.query(`SELECT value FROM secrets WHERE name = $1`, func(r row) error {
		value = bytes.Clone(r.bytes(0))
		return nil
	}, name)
	err = t.wait()
	return value, err
}
