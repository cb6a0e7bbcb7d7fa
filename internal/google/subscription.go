package google

import (
	"context"
	"net/http"
	"time"
)

const (
	plusProduct      = "wk_plus"
	maxPurchaseToken = 4 << 10 // real ones have a few hundred bytes
)

var publisherAPI = api{
	name:     "Android Publisher",
	origin:   "https://androidpublisher.googleapis.com",
	scope:    "https://www.googleapis.com/auth/androidpublisher",
	backoff:  250 * time.Millisecond,
	patience: 5 * time.Second, // a phone is waiting
}

// Purchase is the verdict on a purchase token.
type Purchase struct {
	Entitled bool
	// Expires is when Plus ends. It is zero unless Entitled.
	Expires time.Time
	// LinkedToken names a purchase that this one has replaced. Revoke it, Entitled or not.
	LinkedToken string
}

// Subscription asks whether a purchase gives Plus. A final no is a Purchase that is not Entitled;
// an error is always an ErrUnavailable.
func (c *Client) Subscription(ctx context.Context, purchaseToken string) (Purchase, error) {
	if c.play == nil {
		return Purchase{}, ErrNotConfigured
	}
	// Servers may resolve a segment of dots even when it is escaped.
	if purchaseToken == "" || purchaseToken == "." || purchaseToken == ".." || len(purchaseToken) > maxPurchaseToken {
		return Purchase{}, nil
	}
	path := "/androidpublisher/v3/applications/" + c.packageName + "/purchases/subscriptionsv2/tokens/" + escapeSegment(purchaseToken)
	var reply subscriptionReply
	final, err := c.play.call(ctx, path, nil, &reply)
	switch {
	case final.status == http.StatusBadRequest, final.status == http.StatusNotFound, final.status == http.StatusGone:
		return Purchase{}, nil
	case err != nil:
		return Purchase{}, err
	case reply.State == "":
		return Purchase{}, c.play.unavailable(errBadReply)
	}
	return reply.verdict(c.clock.Now()), nil
}

// subscriptionReply is the part of a SubscriptionPurchaseV2 that decides.
type subscriptionReply struct {
	State       string `json:"subscriptionState"`
	LinkedToken string `json:"linkedPurchaseToken"`
	LineItems   []struct {
		Product string    `json:"productId"`
		Expires time.Time `json:"expiryTime"`
	} `json:"lineItems"`
}

func (r *subscriptionReply) verdict(now time.Time) Purchase {
	purchase := Purchase{LinkedToken: r.LinkedToken}
	switch r.State {
	case "SUBSCRIPTION_STATE_PENDING", "SUBSCRIPTION_STATE_PENDING_PURCHASE_CANCELED":
		// Nothing was paid, so the linked purchase has not been replaced and may well be live.
		return Purchase{}
	case "SUBSCRIPTION_STATE_ACTIVE", "SUBSCRIPTION_STATE_IN_GRACE_PERIOD", "SUBSCRIPTION_STATE_CANCELED":
		for _, item := range r.LineItems {
			if item.Product == plusProduct && item.Expires.After(now) && item.Expires.After(purchase.Expires) {
				purchase.Entitled, purchase.Expires = true, item.Expires
			}
		}
	}
	return purchase
}
