package google

import (
	"encoding/base64"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"wiltkey-relay/googletest"
)

func (r *rig) wantPurchase(t *testing.T, token string, want Purchase) {
	t.Helper()
	got, err := r.Subscription(t.Context(), token)
	if err != nil || got != want {
		t.Errorf("%.60s: got %+v, %v; want %+v", token, got, err, want)
	}
}

func TestSubscriptionStates(t *testing.T) {
	r := newRig(t)
	future := r.clock.Now().Add(time.Hour + 123*time.Millisecond)
	entitled, replaced := Purchase{true, future, "old"}, Purchase{LinkedToken: "old"}
	for state, want := range map[googletest.State]Purchase{
		googletest.Active:          entitled,
		googletest.InGracePeriod:   entitled,
		googletest.Canceled:        entitled,
		googletest.Paused:          replaced,
		googletest.OnHold:          replaced,
		googletest.Expired:         replaced,
		googletest.Unspecified:     replaced,
		"SUBSCRIPTION_STATE_NOVEL": replaced,
		googletest.Pending:         {},
		googletest.PendingCanceled: {},
	} {
		subscription := googletest.Plus(state, future)
		subscription.LinkedToken = "old"
		r.fake.SetSubscription(string(state), subscription)
		r.wantPurchase(t, string(state), want)
	}
	r.wantCalls(t, googletest.OAuth, 1)
}

func TestSubscriptionLineItems(t *testing.T) {
	r := newRig(t)
	now := r.clock.Now()
	item := func(product string, left time.Duration) googletest.Item {
		return googletest.Item{Product: product, Expires: now.Add(left)}
	}
	type items = []googletest.Item
	for name, c := range map[string]struct {
		items items
		want  Purchase
	}{
		"none":              {},
		"no expiry":         {items: items{{Product: plusProduct}}},
		"ends now":          {items: items{item(plusProduct, 0)}},
		"only another live": {items: items{item("other", time.Hour), item(plusProduct, -time.Hour)}},
		"the latest counts": {
			items{item("other", 9*time.Hour), item(plusProduct, 2*time.Hour), item(plusProduct, time.Hour)},
			Purchase{Entitled: true, Expires: now.Add(2 * time.Hour)},
		},
	} {
		r.fake.SetSubscription(name, googletest.Subscription{State: googletest.Active, Items: c.items})
		r.wantPurchase(t, name, c.want)
	}
}

func TestImpossibleTokensCostNoCall(t *testing.T) {
	r := newRig(t)
	huge := strings.Repeat("a", maxIntegrityToken+1)
	for _, token := range []string{"", ".", "..", huge} {
		r.wantPurchase(t, token, Purchase{})
	}
	for _, token := range []string{"", huge} {
		wantError(t, r.Attest(t.Context(), token, nonce), ErrRejected)
		wantError(t, r.Push(t.Context(), token, nil), ErrRejected)
	}
	r.wantCalls(t, googletest.OAuth, 0)
}

func TestAnyPurchaseTokenArrivesAsOneSegment(t *testing.T) {
	r := newRig(t)
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"/", ".", "..", "../", "?", "#", "%2F", "%", ":", "+", " ", "\r\n", "\\", "\xff"}))
	rapid.Check(t, func(rt *rapid.T) {
		token := strings.Join(rapid.SliceOfN(piece, 1, 6).Draw(rt, "pieces"), "")
		// The fake's router takes a lone escaped slash for the end of a path.
		if strings.Trim(token, ".") == "" && len(token) < 3 || token == "/" || len(token) > maxPurchaseToken {
			rt.Skip()
		}
		r.clock.Advance(time.Second) // gives each token its own expiry
		expires := r.clock.Now().Add(time.Hour)
		r.fake.SetSubscription(token, googletest.Plus(googletest.Active, expires))
		if got, err := r.Subscription(t.Context(), token); err != nil || !got.Expires.Equal(expires) {
			rt.Fatalf("got %+v, %v", got, err)
		}
	})
	for _, call := range r.fake.Calls(googletest.Publisher) {
		if _, segment, _ := strings.Cut(call.Target, "/tokens/"); strings.ContainsAny(segment, "/?#:\\+") || strings.Contains(segment, "..") {
			t.Errorf("sent %q", segment)
		}
	}
}

func TestAttestVerdicts(t *testing.T) {
	type verdict = googletest.Verdict
	r := newRig(t)
	for name, c := range map[string]struct {
		change func(*verdict)
		flaw   string
	}{
		"genuine":         {func(*verdict) {}, ""},
		"unpadded nonce":  {func(v *verdict) { v.Nonce = base64.RawURLEncoding.EncodeToString(nonce) }, ""},
		"strong only":     {func(v *verdict) { v.Device = []string{"MEETS_STRONG_INTEGRITY"} }, ""},
		"5 minutes old":   {func(v *verdict) { v.At = v.At.Add(-5 * time.Minute) }, ""},
		"foreign nonce":   {func(v *verdict) { v.Nonce = base64.URLEncoding.EncodeToString(make([]byte, 32)) }, "nonce"},
		"nonce with tail": {func(v *verdict) { v.Nonce += "!" }, "nonce"},
		"no nonce":        {func(v *verdict) { v.Nonce = "" }, "nonce"},
		"stale":           {func(v *verdict) { v.At = v.At.Add(-7 * time.Minute) }, "fresh"},
		"future":          {func(v *verdict) { v.At = v.At.Add(7 * time.Minute) }, "fresh"},
		"far future":      {func(v *verdict) { v.At = v.At.AddDate(9000, 0, 0) }, "fresh"},
		"other requester": {func(v *verdict) { v.RequestPackage = "a.b" }, "requested for another package"},
		"other app":       {func(v *verdict) { v.AppPackage = "a.b" }, "is another package"},
		"rebuilt app":     {func(v *verdict) { v.App = "UNRECOGNIZED_VERSION" }, "recognize"},
		"unevaluated":     {func(v *verdict) { v.App = "UNEVALUATED" }, "recognize"},
		"basic only":      {func(v *verdict) { v.Device = []string{"MEETS_BASIC_INTEGRITY"} }, "device"},
		"emulator":        {func(v *verdict) { v.Device = []string{"MEETS_VIRTUAL_INTEGRITY"} }, "device"},
		"no device list":  {func(v *verdict) { v.Device = nil }, "device"},
	} {
		t.Run(name, func(t *testing.T) {
			v := r.fake.Genuine(nonce)
			c.change(&v)
			err := r.Attest(t.Context(), r.fake.IntegrityToken(v), nonce)
			if c.flaw == "" {
				must(t, err)
				return
			}
			wantError(t, err, ErrRejected)
			wantMention(t, err, c.flaw)
		})
	}
}

func TestAttestRejectsReplaysForgeriesAndEmptyNonces(t *testing.T) {
	r := newRig(t)
	token := r.fake.IntegrityToken(r.fake.Genuine(nonce))
	must(t, r.Attest(t.Context(), token, nonce))
	wantError(t, r.Attest(t.Context(), token, nonce), ErrRejected)
	wantError(t, r.Attest(t.Context(), secret, nonce), ErrRejected)
	wantError(t, r.Attest(t.Context(), r.fake.IntegrityToken(r.fake.Genuine(nil)), nil), ErrRejected)
}

func TestPush(t *testing.T) {
	r := newRig(t)
	data := map[string]string{"content_type": "emergency_chat"}
	must(t, r.Push(t.Context(), "a", nil))
	must(t, r.Push(t.Context(), `b"/..`, data))
	r.fake.Unregister(secret)
	wantError(t, r.Push(t.Context(), secret, nil), ErrUnregistered)
	r.wantCalls(t, googletest.FCM, 3)
	if got, want := r.fake.Pushes(), []googletest.Push{{Token: "a"}, {Token: `b"/..`, Data: data}}; !reflect.DeepEqual(got, want) {
		t.Errorf("pushed %v, want %v", got, want)
	}
	if got, want := r.fake.Calls(googletest.FCM)[0].Body, `{"message":{"token":"a","android":{"priority":"HIGH"}}}`; got != want {
		t.Errorf("sent %s, want %s", got, want)
	}
}

func TestWhichStatusesAreFinal(t *testing.T) {
	no, unknown := ErrRejected, ErrUnavailable
	for api, statuses := range map[googletest.API]map[int]error{
		googletest.Publisher: {400: no, 403: unknown, 404: no, 409: unknown, 410: no},
		googletest.Integrity: {400: no, 403: unknown, 404: unknown, 410: unknown},
		googletest.FCM:       {400: no, 403: no, 404: no, 410: no},
	} {
		r := newRig(t)
		for status, want := range statuses {
			r.fake.Script(api, googletest.Status(status))
			wantError(t, r.ask(t.Context(), api), want)
		}
		r.wantCalls(t, api, len(statuses))
	}
}

func TestRepliesWithoutAVerdict(t *testing.T) {
	r := newRig(t)
	for api, bodies := range map[googletest.API][]string{
		googletest.Publisher: {"{}", "null", "[]", `{"subscriptionState":"SUBSCRIPTION_STATE_ACTIVE","lineItems":[{"expiryTime":"` + secret + `"}]}`},
		googletest.Integrity: {"{}", "null", "[]", `{"tokenPayloadExternal":{"requestDetails":{"timestampMillis":"` + secret + `"}}}`},
	} {
		for _, body := range bodies {
			r.fake.Always(api, googletest.Fault{Body: body})
			wantError(t, r.ask(t.Context(), api), ErrUnavailable)
		}
	}
}
