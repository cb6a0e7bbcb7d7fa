package google

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"pgregory.net/rapid"

	"wiltkey-relay/googletest"
	_ "wiltkey-relay/seeded"
)

func shortTimeout(o *Options) { o.Timeout = 200 * time.Millisecond }

// After each of these, Google may or may not have acted.
var outages = map[string]googletest.Fault{
	"500":      googletest.Status(500),
	"503":      {Status: 503, Body: "upstream failed for " + secret},
	"no JSON":  googletest.NotJSON(),
	"too long": {Body: "{}" + strings.Repeat(" ", maxReply)},
	"dropped":  {Drop: true},
	"cut off":  {Body: `{"name":`, Drop: true},
	"hang":     googletest.Hang(),
	"stall":    {Body: `{"name":`, Hang: true},
}

func TestOutagesAreRetriedExceptForAttestation(t *testing.T) {
	for name, fault := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachAPI(t, func(t *testing.T, api googletest.API) {
				r := newRig(t)
				must(t, r.ask(t.Context(), api)) // signs in without haste
				if fault.Hang {
					r.play.timeout, r.integrity.timeout, r.fcm.timeout = time.Second, time.Second, time.Second
				}
				fault.Processed = true
				r.fake.Script(api, fault)
				if err := r.ask(t.Context(), api); api == googletest.Integrity {
					wantError(t, err, ErrUnavailable)
					r.wantCalls(t, api, 2)
				} else {
					must(t, err)
					r.wantCalls(t, api, 3)
				}
			})
		})
	}
}

func TestRetriesAreBoundedAndJittered(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t)
		r.fake.Always(api, googletest.Status(http.StatusTooManyRequests))
		for range 2 {
			err := r.ask(t.Context(), api)
			wantError(t, err, ErrUnavailable)
			wantMention(t, err, "HTTP 429 RESOURCE_EXHAUSTED")
		}
		r.wantCalls(t, api, 2*maxAttempts)
		if w := r.clock.waits; len(w) != 4 || w[0] < 250*time.Millisecond || w[1] <= w[0] || w[1] > 4*time.Second || w[0] == w[2] {
			t.Errorf("waited %v", w)
		}
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	const asked = 4 * time.Second
	eachAPI(t, func(t *testing.T, api googletest.API) {
		for _, throttled := range []googletest.API{api, googletest.OAuth} {
			for _, asDate := range []bool{false, true} {
				r := newRig(t)
				fault := googletest.Throttle(asked)
				if asDate {
					fault = googletest.ThrottleUntil(r.clock.Now().Add(asked))
				}
				r.fake.Script(throttled, fault)
				must(t, r.ask(t.Context(), api))
				calls := r.fake.Calls(throttled)
				if gap := calls[1].At.Sub(calls[0].At); gap < asked || gap > asked+time.Second {
					t.Errorf("%s, Retry-After %s: came back after %v", throttled, fault.RetryAfter, gap)
				}
			}
		}
	})
}

func TestARetryAfterThatCannotBeWaitedOutEndsTheCall(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t)
		r.fake.Script(api, googletest.Throttle(time.Hour))
		err := r.ask(t.Context(), api)
		wantError(t, err, ErrUnavailable)
		r.wantCalls(t, api, 1)
		refused, _ := errors.AsType[refusal](err)
		if got := refused.retryAfter; got != time.Hour {
			t.Errorf("RetryAfter is %v", got)
		}
	})
	r := newRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	r.fake.Script(googletest.FCM, googletest.Throttle(time.Minute), googletest.Throttle(time.Minute))
	wantError(t, r.ask(ctx, googletest.FCM), ErrUnavailable)
	must(t, r.ask(t.Context(), googletest.FCM))
}

// begin starts a push, and returns what cancels it and gives its error.
func (r *rig) begin(t *testing.T) (abandon func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- r.ask(ctx, googletest.FCM) }()
	return func() error {
		cancel()
		return <-done
	}
}

func TestCancellingEndsAWait(t *testing.T) {
	frozen := clockwork.NewFakeClock()
	r := newRig(t, func(o *Options) { o.Clock = frozen })
	r.fake.Script(googletest.FCM, googletest.Status(503))
	abandon := r.begin(t)
	must(t, frozen.BlockUntilContext(t.Context(), 1))
	wantError(t, abandon(), ErrUnavailable)
	r.wantCalls(t, googletest.FCM, 1)
}

func TestCancellingEndsAHang(t *testing.T) {
	for _, hanging := range []googletest.API{googletest.OAuth, googletest.FCM} {
		r := newRig(t, func(o *Options) { o.Timeout = time.Hour })
		r.fake.Always(hanging, googletest.Hang())
		first, second := r.begin(t), r.begin(t)
		for r.fake.Count(hanging) == 0 {
			time.Sleep(time.Millisecond)
		}
		for _, err := range []error{second(), first()} {
			if wantError(t, err, ErrUnavailable); !errors.Is(err, context.Canceled) {
				t.Errorf("%s hangs: got %v", hanging, err)
			}
		}
		r.wantCalls(t, googletest.OAuth, 1)
	}
}

func TestAFailedSignInIsRetriedEvenForAttestation(t *testing.T) {
	faults := map[string]googletest.Fault{"no token": {Body: "{}"}}
	maps.Copy(faults, outages)
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			if fault.Hang {
				r.integrity.bearers.client.Timeout = time.Second
			}
			r.fake.Script(googletest.OAuth, fault)
			must(t, r.ask(t.Context(), googletest.Integrity))
			r.wantCalls(t, googletest.OAuth, 2)
			r.wantCalls(t, googletest.Integrity, 1)
		})
	}
}

func TestTheTimeoutOptionBoundsEveryExchange(t *testing.T) {
	for _, hanging := range []googletest.API{googletest.OAuth, googletest.Publisher} {
		t.Run(string(hanging), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, shortTimeout)
			r.fake.Always(hanging, googletest.Hang())
			wantError(t, r.ask(t.Context(), googletest.Publisher), ErrUnavailable)
		})
	}
}

func TestARefusedConnectionIsRetriedEvenForAttestation(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t)
		must(t, r.ask(t.Context(), api))
		r.Close()
		r.fake.Close()
		err := r.ask(t.Context(), api)
		wantError(t, err, ErrUnavailable)
		wantMention(t, err, "connection refused")
		if len(r.clock.waits) != maxAttempts-1 {
			t.Errorf("waited %v", r.clock.waits)
		}
	})
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t) // whose fake would report the unknown path
		for _, redirecting := range []googletest.API{googletest.OAuth, api} {
			r.fake.Script(redirecting, googletest.Fault{Status: 307, Location: "/" + secret})
			wantError(t, r.ask(t.Context(), api), ErrUnavailable)
		}
	})
}

func TestA401RenewsTheTokenOnce(t *testing.T) {
	eachAPI(t, func(t *testing.T, api googletest.API) {
		r := newRig(t)
		must(t, r.ask(t.Context(), api))
		r.fake.RevokeBearers()
		must(t, r.ask(t.Context(), api))
		r.wantCalls(t, googletest.OAuth, 2)
		r.wantCalls(t, api, 3)

		r.fake.Always(api, googletest.Status(http.StatusUnauthorized))
		wantError(t, r.ask(t.Context(), api), ErrUnavailable)
		r.wantCalls(t, googletest.OAuth, 3)
		r.wantCalls(t, api, 5)
	})
}

func TestCallersShareOneToken(t *testing.T) {
	const callers = 20
	r := newRig(t)
	burst := func(wantExchanges int) {
		t.Helper()
		var group sync.WaitGroup
		for range callers {
			group.Go(func() {
				if err := r.ask(t.Context(), googletest.FCM); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		r.wantCalls(t, googletest.OAuth, wantExchanges)
	}
	burst(1)
	r.clock.Advance(58 * time.Minute)
	burst(1)
	r.clock.Advance(90 * time.Second)
	burst(2)
	r.wantCalls(t, googletest.FCM, 3*callers)
	r.fake.RevokeBearers()
	burst(3)
}

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2040, 5, 1, 12, 0, 0, 0, time.UTC)
	rapid.Check(t, func(t *rapid.T) {
		seconds := rapid.IntRange(-1e6, 1e6).Draw(t, "seconds")
		wait := time.Duration(seconds) * time.Second
		for _, value := range []string{strconv.Itoa(seconds), now.Add(wait).Format(http.TimeFormat), now.Add(wait).Format(time.ANSIC)} {
			if got := parseRetryAfter(value, now); got != max(0, wait) {
				t.Fatalf("%q is %v", value, got)
			}
		}
	})
	if got := parseRetryAfter(strings.Repeat("9", 30), now); got < 24*time.Hour {
		t.Errorf("a huge number is %v", got)
	}
}

func FuzzRefusal(f *testing.F) {
	f.Add(`{"error":{"status":"NOT_FOUND","details":[{"errorCode":"UNREGISTERED"}],"errors":[{"reason":"a/b"}]}}`, "120")
	f.Add(`{"error":"invalid_grant"}`, "Tue, 01 May 2040 12:00:00 GMT")
	f.Fuzz(func(t *testing.T, body, retryAfter string) {
		r := newRefusal(&http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{"Retry-After": {retryAfter}}}, []byte(body), time.Unix(2e9, 0))
		if text := r.Error(); r.retryAfter < 0 || len(text) > 200 || strings.ContainsAny(text, "/:.\n") {
			t.Errorf("%q, retry after %v", text, r.retryAfter)
		}
	})
}
