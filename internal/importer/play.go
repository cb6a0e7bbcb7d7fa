package importer

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

const pushTokenLife = 60 * 24 * time.Hour

// leftOut counts a row that this relay's settings have no use for, and says why at the first.
func (r *run) leftOut(t *tally, why string) error {
	if t.skipped++; !t.explained {
		t.explained = true
		r.Log.Info("skipping rows", "kind", t.kind, "reason", why)
	}
	return nil
}

// copyEntitlements gives a purchase that several users have shown to the one whose Plus lasts longest.
func (r *run) copyEntitlements(ctx context.Context) error {
	t := r.report.tally("entitlements")
	columns := []string{"user_id", "verification_key_hash", "expires_at"}
	return r.eachRow(ctx, t, selection{"entitlements", columns, "ORDER BY expires_at DESC"}, func(row *row) error {
		if r.Config.PlayCredentialsFile == "" {
			return r.leftOut(t, "PLAY_CREDENTIALS_FILE is not set, and an original without it checked nothing")
		}
		owner, hash, expires := row.id(), row.text(), row.unix()
		if row.err != nil {
			return row.err
		}
		p := store.Purchase{Hash: store.PurchaseHash(origin(owner.String(), hash)), Owner: owner, Expires: expires}
		if decoded, err := hex.DecodeString(hash); err == nil && len(decoded) == sha256.Size {
			p.Hash = store.PurchaseHash(decoded)
		}
		return r.add(ctx, t, sqldb.Arrival{
			Origin: origin(t.kind, owner.String(), hash), Expires: expires,
			Record: func(ctx context.Context, db *sqldb.DB) error { return db.ImportPurchase(ctx, p) },
		})
	})
}

// copyCertificates takes those that this relay's key has signed. It vouches for no other.
func (r *run) copyCertificates(ctx context.Context) error {
	t := r.report.tally("certificates")
	columns := []string{"user_id", "client_type", "issued_at", "expires_at", "cert_sig", "relay_pubkey"}
	return r.eachRow(ctx, t, selection{table: "client_attestations", columns: columns}, func(row *row) error {
		if r.Config.IntegrityCredentialsFile == "" {
			return r.leftOut(t, "INTEGRITY_CREDENTIALS_FILE is not set, and an original without it checked nothing")
		}
		c := store.Certificate{User: row.id(), ClientType: row.text(), Issued: row.unix(), Expires: row.unix()}
		copy(c.Signature[:], row.hex(len(c.Signature)))
		copy(c.RelayKey[:], row.hex(len(c.RelayKey)))
		key := ed25519.PublicKey(c.RelayKey[:])
		switch own := r.Config.AttestationKey; {
		case row.err != nil:
			return row.err
		case own == nil || !key.Equal(own.Public()):
			return r.leftOut(t, "their key is not RELAY_ATTESTATION_KEY")
		case !r.expired(c.Expires) && !ed25519.Verify(key, proto.CertificateText(c.User.String(), c.ClientType, c.Issued, c.Expires), c.Signature[:]):
			return bad("cert_sig does not match; is --time-zone right?")
		}
		return r.add(ctx, t, sqldb.Arrival{
			Origin: origin(t.kind, string(c.Signature[:])), Expires: c.Expires,
			Record: func(ctx context.Context, db *sqldb.DB) error { return db.PutCertificate(ctx, c) },
		})
	})
}

func (r *run) copyPushToken(ctx context.Context, t *tally, s *redisSource, key, name string) error {
	if r.Config.FCMCredentialsFile == "" {
		return r.leftOut(t, "FCM_CREDENTIALS_FILE is not set")
	}
	user, err := parseUser(name)
	if err != nil {
		return err
	}
	token, err := s.client.Do(ctx, s.client.B().Get().Key(key).Build()).ToString()
	if err != nil && !rueidis.IsRedisNil(err) {
		return err
	}
	expires, _, err := r.expiry(ctx, s, key, pushTokenLife)
	if err != nil {
		return err
	}
	if token == "" {
		expires = 0
	}
	return r.add(ctx, t, sqldb.Arrival{
		Origin: origin(key, token), Expires: expires,
		Record: func(ctx context.Context, db *sqldb.DB) error { return db.PutPushToken(ctx, user, token, expires) },
	})
}
