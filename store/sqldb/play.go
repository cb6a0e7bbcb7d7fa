package sqldb

import (
	"context"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// PutCertificate implements store.Certificates.
func (db *DB) PutCertificate(ctx context.Context, c store.Certificate) error {
	return db.exec(ctx, `INSERT INTO certificates VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE
		SET client_type = $2, issued = $3, expires = $4, signature = $5, relay_key = $6 WHERE certificates.issued <= $3`,
		c.User[:], c.ClientType, c.Issued, c.Expires, c.Signature[:], c.RelayKey[:])
}

// Certificate implements store.Certificates.
func (db *DB) Certificate(ctx context.Context, user proto.ID) (c store.Certificate, err error) {
	err = db.getOne(ctx, `SELECT client_type, issued, expires, signature, relay_key FROM certificates WHERE id = $1 AND expires > $2`, func(r row) {
		c = store.Certificate{User: user, ClientType: string(r.bytes(0)), Issued: r.int(1), Expires: r.int(2)}
		copy(c.Signature[:], r.bytes(3))
		copy(c.RelayKey[:], r.bytes(4))
	}, user[:], db.now())
	return c, err
}

// PutPushToken implements store.PushTokens.
func (db *DB) PutPushToken(ctx context.Context, user proto.ID, token string, expires int64) error {
	return db.exec(ctx, `INSERT INTO push_tokens VALUES ($1, $2, $3)
		ON CONFLICT (id) DO UPDATE SET expires = $2, token = $3 WHERE push_tokens.expires <= $2`, user[:], expires, []byte(token))
}

// PushToken implements store.PushTokens.
func (db *DB) PushToken(ctx context.Context, user proto.ID) (token string, err error) {
	err = db.getOne(ctx, `SELECT token FROM push_tokens WHERE id = $1 AND expires > $2`, func(r row) {
		token = string(r.bytes(0))
	}, user[:], db.now())
	return token, err
}

const deletePushToken = `DELETE FROM push_tokens WHERE id = $1`

// DeletePushToken implements store.PushTokens.
func (db *DB) DeletePushToken(ctx context.Context, user proto.ID, token string) error {
	if token == "" {
		return db.exec(ctx, deletePushToken, user[:])
	}
	return db.exec(ctx, deletePushToken+` AND token = $2`, user[:], []byte(token))
}

// PurgePlay deletes a user's stories, reactions, budget, push token, certificate and purchases.
// Their open sockets keep Plus until the router is refreshed.
func (db *DB) PurgePlay(ctx context.Context, user proto.ID) error {
	return db.withLedger(ctx, func(l *ledger) error {
		l.exec(deletePushToken, user[:])
		l.exec(`DELETE FROM certificates WHERE id = $1`, user[:])
		l.exec(`DELETE FROM purchases WHERE owner = $1`, user[:])
		derivePlus(l, user)
		return l.wipeSocial(user)
	})
}
