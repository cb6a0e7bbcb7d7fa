// Package google asks Google three things: whether a purchase is good, whether an app is genuine,
// and to wake a phone.
//
// Every error wraps ErrUnavailable, ErrRejected or ErrUnregistered. None holds a token, the URL of
// an API call or Google's free text, so all may be logged.
package google

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"time"

	"github.com/jonboulle/clockwork"
)

var (
	// ErrUnavailable means that there is no verdict; asking later may give one.
	ErrUnavailable = errors.New("no answer from Google")
	// ErrNotConfigured is the ErrUnavailable of an API that has no account.
	ErrNotConfigured = fmt.Errorf("%w: no credentials", ErrUnavailable)
	// ErrRejected is a final no.
	ErrRejected = errors.New("rejected")
	// ErrUnregistered means that a push token is dead and should be deleted.
	ErrUnregistered = errors.New("push token is no longer registered")
)

const (
	defaultTimeout  = 10 * time.Second
	maxReplyHeaders = 64 << 10
	maxConnsPerHost = 64
)

var packageName = regexp.MustCompile(`^[A-Za-z]\w*(\.[A-Za-z]\w*)+$`)

// Options configure a Client. An API without an account is never contacted.
type Options struct {
	Play      *Account
	Integrity *Account // Play, if nil
	FCM       *Account

	// PackageName is the Android app's. Play and Integrity need it.
	PackageName string
	// Clock times retries and judges expiry and freshness. Nil is the real one.
	Clock clockwork.Clock
	// Timeout bounds each HTTP exchange, in real time. Zero is 10 s.
	Timeout time.Duration
}

// Client is safe for concurrent use. Its calls block, at most until their context ends. It does not
// limit their rate: guarding the quota is up to the caller, who knows the users.
type Client struct {
	play, integrity, fcm *service // nil without an account

	packageName string
	projectID   string
	clock       clockwork.Clock
	transport   *http.Transport
}

// New checks the options and returns a client. It contacts nobody.
func New(o Options) (*Client, error) {
	o.Integrity = cmp.Or(o.Integrity, o.Play)
	if o.Integrity != nil && !packageName.MatchString(o.PackageName) {
		return nil, fmt.Errorf("%q is not an Android package name", o.PackageName)
	}
	if o.Clock == nil {
		o.Clock = clockwork.NewRealClock()
	}
	timeout := cmp.Or(o.Timeout, defaultTimeout)
	c := &Client{packageName: o.PackageName, clock: o.Clock, transport: newTransport(timeout)}
	if o.FCM != nil {
		if c.projectID = o.FCM.projectID; c.projectID == "" {
			return nil, fmt.Errorf(`credentials file %q: "project_id" is missing, and push needs it`, o.FCM.path)
		}
	}
	c.play = newService(publisherAPI, o.Play, c.transport, c.clock, timeout)
	c.integrity = newService(integrityAPI, o.Integrity, c.transport, c.clock, timeout)
	c.fcm = newService(fcmAPI, o.FCM, c.transport, c.clock, timeout)
	return c, nil
}

func newTransport(timeout time.Duration) *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		// A dial outlives the request that began it, so it needs limits of its own.
		DialContext:            (&net.Dialer{Timeout: timeout}).DialContext,
		TLSHandshakeTimeout:    timeout,
		MaxResponseHeaderBytes: maxReplyHeaders,
		MaxConnsPerHost:        maxConnsPerHost,
		MaxIdleConnsPerHost:    maxConnsPerHost,
		IdleConnTimeout:        90 * time.Second,
		ForceAttemptHTTP2:      true,
		// All calls share one HTTP/2 connection; without pings a dead one would fail them for minutes.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 3 * timeout, PingTimeout: timeout},
	}
}

// CanCheckPurchases reports whether Subscription has an account.
func (c *Client) CanCheckPurchases() bool { return c.play != nil }

// CanAttest reports whether Attest has an account.
func (c *Client) CanAttest() bool { return c.integrity != nil }

// CanPush reports whether Push has an account.
func (c *Client) CanPush() bool { return c.fcm != nil }

// Close drops idle connections. Calls in progress end with their contexts.
func (c *Client) Close() { c.transport.CloseIdleConnections() }
