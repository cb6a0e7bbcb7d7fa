package play

import (
	"context"
	"crypto/sha256"
	"errors"

	"wiltkey-relay/internal/google"
	"wiltkey-relay/store"
)

// Redeem gives the caller the Plus of a purchase, taking it from whoever had it, and returns when
// that expires.
func (p *Play) Redeem(ctx context.Context, who Caller, purchaseToken string) (expires int64, err error) {
	if !p.opts.Google.CanCheckPurchases() {
		return 0, ErrNoAccount
	}
	var verdict google.Purchase
	err = p.ask(ctx, &p.purchases, who, func(ctx context.Context) (err error) {
		verdict, err = p.opts.Google.Subscription(ctx, purchaseToken)
		return err
	})
	if err != nil {
		return 0, err
	}
	purchase := store.Purchase{Hash: sha256.Sum256([]byte(purchaseToken)), Owner: who.ID}
	if verdict.Entitled {
		purchase.Expires = verdict.Expires.Unix()
	}
	if verdict.LinkedToken != "" {
		purchase.Replaces = sha256.Sum256([]byte(verdict.LinkedToken))
	}
	granted, concerned, err := p.opts.Purchases.RecordPurchase(ctx, purchase)
	for _, id := range concerned {
		err = errors.Join(err, p.opts.Refresh(ctx, id))
	}
	switch {
	case err != nil:
		return 0, err
	case !granted:
		return 0, ErrNotEntitled
	}
	return purchase.Expires, nil
}
