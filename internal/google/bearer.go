package google

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"
	"golang.org/x/sync/singleflight"
)

const (
	maxBearerLife = time.Hour
	renewEarly    = time.Minute
)

// bearerSource keeps the access token for one scope. It is safe for concurrent use: callers share
// one exchange, and each may stop waiting for it. The sources of package oauth2 will not do, since
// they hold a lock throughout the exchange and cannot forget a token.
type bearerSource struct {
	login     jwt.Config
	client    *http.Client // its Timeout is all that bounds an exchange: package jwt ignores contexts
	clock     clockwork.Clock
	exchanges singleflight.Group

	mu      sync.Mutex
	bearer  string
	renewAt time.Time
}

func (b *bearerSource) get(ctx context.Context) (string, error) {
	if bearer := b.cached(); bearer != "" {
		return bearer, nil
	}
	select {
	case result := <-b.exchanges.DoChan("", func() (any, error) { return b.exchange() }):
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (b *bearerSource) cached() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.clock.Now().Before(b.renewAt) {
		return b.bearer
	}
	return ""
}

// forget drops a token that was refused, unless another caller has replaced it already.
func (b *bearerSource) forget(bearer string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bearer == bearer {
		b.bearer = ""
	}
}

func (b *bearerSource) exchange() (string, error) {
	if bearer := b.cached(); bearer != "" {
		return bearer, nil // an exchange ended after the caller looked
	}
	token, err := b.login.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, b.client)).Token()
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return "", newRefusal(refused.Response, refused.Body, b.clock.Now())
	}
	if err != nil {
		return "", err
	}
	if token.AccessToken == "" {
		return "", fmt.Errorf("%w: no access token", errBadReply)
	}
	life := maxBearerLife
	if !token.Expiry.IsZero() {
		life = min(life, time.Until(token.Expiry)) // package jwt reads the real clock
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bearer, b.renewAt = token.AccessToken, b.clock.Now().Add(life-min(renewEarly, life/2))
	return b.bearer, nil
}
