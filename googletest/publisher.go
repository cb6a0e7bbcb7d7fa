package googletest

import (
	"net/http"
	"time"
)

// State is a subscriptionState.
type State string

// Every documented state.
const (
	Unspecified     State = "SUBSCRIPTION_STATE_UNSPECIFIED"
	Pending         State = "SUBSCRIPTION_STATE_PENDING"
	Active          State = "SUBSCRIPTION_STATE_ACTIVE"
	Paused          State = "SUBSCRIPTION_STATE_PAUSED"
	InGracePeriod   State = "SUBSCRIPTION_STATE_IN_GRACE_PERIOD"
	OnHold          State = "SUBSCRIPTION_STATE_ON_HOLD"
	Canceled        State = "SUBSCRIPTION_STATE_CANCELED"
	Expired         State = "SUBSCRIPTION_STATE_EXPIRED"
	PendingCanceled State = "SUBSCRIPTION_STATE_PENDING_PURCHASE_CANCELED"
)

// Subscription is what Google knows of a purchase.
type Subscription struct {
	State       State
	Items       []Item
	LinkedToken string
}

// Item is a line item. A zero Expires is left out.
type Item struct {
	Product string
	Expires time.Time
}

// Plus is a subscription to the relay's product.
func Plus(state State, expires time.Time) Subscription {
	return Subscription{State: state, Items: []Item{{"wk_plus", expires}}}
}

// SetSubscription makes a purchase token known. Unknown ones answer 400.
func (s *Server) SetSubscription(purchaseToken string, subscription Subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[purchaseToken] = subscription
}

func (s *Server) subscriptionLocked(r *http.Request, body []byte) answer {
	if r.PathValue("package") != s.packageName {
		return s.violationLocked(http.StatusNotFound, "%s: another package", Publisher)
	}
	if len(body) > 0 || r.URL.RawQuery != "" {
		return s.violationLocked(http.StatusBadRequest, "%s: a body or a query", Publisher)
	}
	subscription, known := s.subscriptions[r.PathValue("token")]
	if !known {
		return failure(http.StatusBadRequest, "Invalid Value")
	}
	items := make([]object, len(subscription.Items))
	for i, item := range subscription.Items {
		items[i] = object{"productId": item.Product, "autoRenewingPlan": object{"autoRenewEnabled": subscription.State != Canceled}}
		if !item.Expires.IsZero() {
			items[i]["expiryTime"] = item.Expires.UTC().Format(time.RFC3339Nano)
		}
	}
	reply := object{
		"kind":                 "androidpublisher#subscriptionPurchaseV2",
		"regionCode":           "US",
		"acknowledgementState": "ACKNOWLEDGEMENT_STATE_ACKNOWLEDGED",
		"subscriptionState":    subscription.State,
		"lineItems":            items,
	}
	if subscription.LinkedToken != "" {
		reply["linkedPurchaseToken"] = subscription.LinkedToken
	}
	return answer{http.StatusOK, reply}
}
