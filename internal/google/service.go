package google

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"
)

const (
	maxAttempts = 3         // besides one more with a new access token
	maxReply    = 256 << 10 // real ones have a few KB
)

var (
	errBadReply   = errors.New("the reply is not the documented JSON")
	errLargeReply = fmt.Errorf("the reply is over %d KB", maxReply>>10)
	errBroken     = errors.New("the connection broke")
)

// api says where one of Google's APIs lives and how to retry it.
type api struct {
	name, origin, scope string

	backoff time.Duration // the least wait before the first retry; it doubles
	// patience is the longest Retry-After that is waited out. A longer one ends the call.
	patience time.Duration
	// once forbids repeating a request that Google may have acted on.
	once bool
}

// service is an api with an account. It is safe for concurrent use.
type service struct {
	api
	bearers   *bearerSource
	transport http.RoundTripper
	clock     clockwork.Clock
	timeout   time.Duration
}

func newService(a api, account *Account, transport http.RoundTripper, clock clockwork.Clock, timeout time.Duration) *service {
	if account == nil {
		return nil
	}
	a.origin = cmp.Or(account.standIn, a.origin)
	bearers := &bearerSource{login: *account.login, clock: clock, client: &http.Client{
		Transport:     transport,
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	bearers.login.Scopes = []string{a.scope}
	return &service{api: a, bearers: bearers, transport: transport, clock: clock, timeout: timeout}
}

// call posts request as JSON, or makes a GET if it is nil, and decodes a 200's body into reply.
// If the API's last word was another status, that comes back as final, beside the error.
func (s *service) call(ctx context.Context, path string, request, reply any) (final refusal, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return refusal{}, s.unavailable(err)
		}
	}
	renewed := false
	for attempt := 1; ctx.Err() == nil; {
		bearer, err := s.bearers.get(ctx)
		loggedIn := err == nil
		if loggedIn {
			if err = s.send(ctx, bearer, path, body, reply); err == nil {
				return refusal{}, nil
			}
		}
		refused, _ := errors.AsType[refusal](err)
		if loggedIn && refused.status == http.StatusUnauthorized && !renewed {
			renewed = true
			s.bearers.forget(bearer)
			continue
		}
		if attempt == maxAttempts || !worthRetrying(err, s.once && loggedIn) || !s.wait(ctx, attempt, refused.retryAfter) {
			if !loggedIn {
				// The token endpoint's 400 says nothing of the user's purchase or phone.
				return refusal{}, s.unavailable(fmt.Errorf("signing in: %w", err))
			}
			return refused, s.unavailable(err)
		}
		attempt++
	}
	return refusal{}, s.unavailable(ctx.Err())
}

func (s *service) unavailable(cause error) error {
	return fmt.Errorf("%w: %s: %w", ErrUnavailable, s.name, cause)
}

// send makes one attempt. It goes straight to the transport, since http.Client would follow
// redirects and put the URL in its errors.
func (s *service) send(ctx context.Context, bearer, path string, body []byte, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, s.origin+path, bytes.NewReader(body))
	if err != nil {
		return errors.New("the request's URL is malformed")
	}
	req.Header.Set("Authorization", "Bearer "+bearer)
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		return networkError(ctx, err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case resp.StatusCode != http.StatusOK:
		return newRefusal(resp, text, s.clock.Now())
	case err != nil:
		return networkError(ctx, err)
	case len(text) > maxReply:
		return errLargeReply
	case json.Unmarshal(text, reply) != nil:
		return errBadReply // the decoder's own error may quote the reply
	}
	return nil
}

// networkError keeps the causes that cannot quote the request. Others can, if a peer echoes it.
func networkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	return errBroken
}

// worthRetrying reports whether another attempt may do better. With once, it must also be certain
// that this one had no effect.
func worthRetrying(err error, once bool) bool {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status == http.StatusTooManyRequests || refused.status >= 500 && !once
	}
	if cause, ok := errors.AsType[*net.OpError](err); ok && cause.Op == "dial" {
		return true
	}
	return !once
}

// wait sleeps before a retry, and reports whether to make it.
func (s *service) wait(ctx context.Context, attempt int, retryAfter time.Duration) bool {
	if retryAfter > s.patience || ctx.Err() != nil {
		return false
	}
	backoff := s.backoff << (attempt - 1)
	delay := max(backoff, retryAfter) + rand.N(backoff)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < delay {
		return false
	}
	timer := s.clock.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.Chan():
		return true
	case <-ctx.Done():
		return false
	}
}

var segmentEscaper = strings.NewReplacer("+", "%20", "..", "%2E%2E")

// escapeSegment makes text one segment of a path. url.PathEscape would leave "..", and the colon
// that starts a custom method in Google's URLs.
func escapeSegment(text string) string {
	return segmentEscaper.Replace(url.QueryEscape(text))
}
