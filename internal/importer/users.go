package importer

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

const longestVoucher = 90 * 24 * time.Hour

func parseUser(text string) (proto.ID, error) {
	id, ok := proto.ParseID([]byte(text))
	if !ok {
		return id, bad("a user id is not 64 hex digits")
	}
	return id, nil
}

func (r *run) copyTokens(ctx context.Context) error {
	tokens, revocations := r.report.tally("device tokens"), r.report.tally("revocations")
	columns := []string{"user_id", "token_hash", "token_expires_at", "prev_token_hash", "prev_expires_at", "revoked_at"}
	return r.eachRow(ctx, tokens, selection{table: "device_tokens", columns: columns}, func(row *row) error {
		user := row.id()
		d := store.Device{Current: store.Token{Hash: store.TokenHash(row.hex(sha256.Size)), Expires: row.unix()}}
		if !row.nextIsEmpty() {
			d.Previous.Hash = store.TokenHash(row.hex(sha256.Size))
		}
		if !row.nextIsEmpty() {
			d.Previous.Expires = row.unix()
		}
		if row.err != nil {
			return row.err
		}
		t, write := tokens, (*sqldb.DB).ImportDevice
		if !row.nextIsEmpty() { // An earlier run may have brought the tokens.
			t, write = revocations, (*sqldb.DB).RevokeTokens
		}
		return r.add(ctx, t, sqldb.Arrival{
			Origin: origin(t.kind, user.String(), string(d.Current.Hash[:])), Expires: max(d.Current.Expires, d.Previous.Expires),
			Record: func(ctx context.Context, db *sqldb.DB) error { return write(db, ctx, user, d) },
		})
	})
}

func (r *run) copyBlock(ctx context.Context, t *tally, s *redisSource, key, name string) error {
	user, err := parseUser(name)
	if err != nil {
		return err
	}
	until, stamp, err := r.expiry(ctx, s, key, proto.NukeBlock)
	if err != nil {
		return err
	}
	block := func(ctx context.Context, db *sqldb.DB) error {
		return db.Block(ctx, min(until, r.Clock.Now().Add(proto.NukeBlock).Unix()), user)
	}
	return r.add(ctx, t, sqldb.Arrival{Origin: origin(key, stamp), Expires: until, Record: block})
}

func (r *run) copyVoucher(ctx context.Context, t *tally, s *redisSource, key, name string) error {
	signature, err := hex.DecodeString(name)
	if err != nil || len(signature) != ed25519.SignatureSize {
		return bad("the signature is not %d hex digits", 2*ed25519.SignatureSize)
	}
	expires, stamp, err := r.expiry(ctx, s, key, longestVoucher)
	if err != nil {
		return err
	}
	spend := func(ctx context.Context, db *sqldb.DB) error {
		_, err := db.Spend(ctx, sha256.Sum256(signature), expires)
		return err
	}
	return r.add(ctx, t, sqldb.Arrival{Origin: origin(key, stamp), Expires: expires, Record: spend})
}
