package sidecar

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"time"

	"wiltkey-relay/proto"
)

const (
	maxVoucherDays = 90
	// owedLife is how long a refund that the store has failed is remembered.
	owedLife = 24 * time.Hour
)

// voucher is a recipient's permission for one post, checked but not yet spent.
type voucher struct {
	id      [sha256.Size]byte // the hash of the signature's bytes, so the same in any spelling
	sender  proto.ID
	expires int64
}

func (s *Server) checkVoucher(r *Request, m *proto.Message) (voucher, error) {
	given := &m.Voucher
	if !given.Given {
		return voucher{}, r.Fail("voucher is missing")
	}
	expiry := given.Expiry.Value
	signer, signed := proto.Verify(given.RecipientPublicKey, given.Signature, proto.VoucherText(string(given.SenderKeyHash), expiry))
	sender, named := proto.ParseID(given.SenderKeyHash)
	switch now := s.opts.Clock.Now().Unix(); {
	case !signed:
		return voucher{}, r.Fail("the voucher's signature is missing or wrong")
	case signer != m.Recipient:
		return voucher{}, r.Fail("the voucher is not the recipient's")
	case !named:
		return voucher{}, r.Fail("voucher.sender_key_hash must be 64 hex digits")
	case expiry <= now:
		return voucher{}, Refuse(http.StatusBadRequest, "the voucher has expired")
	case expiry > now+maxVoucherDays*24*60*60:
		return voucher{}, Refuse(http.StatusBadRequest, fmt.Sprintf("voucher.expiry is over %d days ahead; it is in Unix seconds", maxVoucherDays))
	}
	signature, err := hex.AppendDecode(nil, given.Signature)
	return voucher{sha256.Sum256(signature), sender, expiry}, err
}

func (v voucher) owedKey() string { return "voucher-owed:" + hex.EncodeToString(v.id[:]) }

func (s *Server) spend(ctx context.Context, v voucher) error {
	unspent, err := s.opts.Vouchers.Spend(ctx, v.id, v.expires)
	if err != nil {
		return err
	}
	// The mark is taken either way, since a refund may have failed only to say that it worked.
	if owed := s.opts.Counter.Take(ctx, v.owedKey()) > 0; !unspent && !owed {
		return Refuse(http.StatusBadRequest, "the voucher has been used") // no failure: the 202 may have been lost
	}
	return nil
}

// refund falls back on the counter, because a store that has just failed a post is likely to fail this too.
func (s *Server) refund(ctx context.Context, v voucher) {
	if s.opts.Vouchers.Refund(ctx, v.id) != nil {
		s.opts.Counter.Set(ctx, v.owedKey(), 1, owedLife)
	}
}
