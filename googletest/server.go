// Package googletest is a stand-in for Google on loopback: the OAuth token endpoint, Android
// Publisher, Play Integrity and FCM. A relay that is given its credentials file calls nothing else.
//
// It shares no code with the client, so that a mistake in one shows against the other.
package googletest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// API names one of the endpoints.
type API string

// The endpoints.
const (
	OAuth     API = "oauth"
	Publisher API = "androidpublisher"
	Integrity API = "playintegrity"
	FCM       API = "firebase.messaging"
)

// What the server takes the app and its project to be.
const (
	DefaultPackageName = "xyz.artfacility.wiltkey"
	ProjectID          = "wiltkey-test"
)

const (
	maxRequest = 1 << 20
	maxRecords = 10_000 // of each kind, so that a benchmark's memory stays flat
)

// Options configure a Server. The zero value works.
type Options struct {
	PackageName string
	// Clock dates verdicts and expires access tokens. Assertions are judged in real time, in which
	// package jwt writes them.
	Clock clockwork.Clock
}

// Call is one request as it arrived.
type Call struct {
	Target string // the path and query, still escaped
	Body   string
	At     time.Time
}

// Server is safe for concurrent use.
type Server struct {
	url         string
	packageName string
	clock       clockwork.Clock
	key         signingKey
	http        *http.Server

	mu            sync.Mutex
	grants        map[string]grant
	subscriptions map[string]Subscription
	verdicts      map[string]Verdict
	unregistered  map[string]bool
	scripts       map[API][]Fault
	standing      map[API]Fault
	counts        map[API]int
	calls         map[API][]Call
	pushes        []Push
	violations    []string
}

// Start serves on a free loopback port until Close.
func Start(o Options) (*Server, error) {
	key, err := sharedKey()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	if o.Clock == nil {
		o.Clock = clockwork.NewRealClock()
	}
	s := &Server{
		url:           "http://" + listener.Addr().String(),
		packageName:   cmp.Or(o.PackageName, DefaultPackageName),
		clock:         o.Clock,
		key:           key,
		grants:        map[string]grant{},
		subscriptions: map[string]Subscription{},
		verdicts:      map[string]Verdict{},
		unregistered:  map[string]bool{},
		scripts:       map[API][]Fault{},
		standing:      map[API]Fault{},
		counts:        map[API]int{},
		calls:         map[API][]Call{},
	}
	mux := http.NewServeMux()
	mux.Handle("POST /token", s.endpoint(OAuth, s.exchangeLocked))
	mux.Handle("GET /androidpublisher/v3/applications/{package}/purchases/subscriptionsv2/tokens/{token}", s.endpoint(Publisher, s.subscriptionLocked))
	mux.Handle("POST /v1/{method}", s.endpoint(Integrity, s.decodeLocked))
	mux.Handle("POST /v1/projects/{project}/messages:send", s.endpoint(FCM, s.sendLocked))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		reply := s.violationLocked(http.StatusNotFound, "no such method: %s %s", r.Method, r.RequestURI)
		s.mu.Unlock()
		reply.write(w)
	})
	s.http = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go s.http.Serve(listener) //nolint:errcheck // it ends with Close
	return s, nil
}

// Close ends the server and its connections, hanging ones included.
func (s *Server) Close() { _ = s.http.Close() }

// URL is the server's origin.
func (s *Server) URL() string { return s.url }

// Count returns how many requests an endpoint has had, however they were answered.
func (s *Server) Count(api API) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[api]
}

// Calls returns an endpoint's first 10,000 requests.
func (s *Server) Calls(api API) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls[api])
}

// Violations describes the requests that no correct client sends. A test should end with none.
func (s *Server) Violations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// handler gives an endpoint's own answer, with the server locked.
type handler func(r *http.Request, body []byte) answer

func (s *Server) endpoint(api API, handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxRequest))
		if err != nil {
			return
		}
		if reply, fault := s.decide(api, handle, r, body); fault != nil {
			fault.play(w, r)
		} else {
			reply.write(w)
		}
	}
}

func (s *Server) decide(api API, handle handler, r *http.Request, body []byte) (answer, *Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[api]++
	s.calls[api] = record(s.calls[api], Call{Target: r.RequestURI, Body: string(body), At: s.clock.Now()})
	if api != OAuth {
		if refusal, ok := s.authorizeLocked(api, r); !ok {
			return refusal, nil
		}
	}
	fault := s.nextFaultLocked(api)
	if fault != nil && !fault.Processed {
		return answer{}, fault
	}
	return handle(r, body), fault
}

func (s *Server) violationLocked(status int, format string, args ...any) answer {
	message := fmt.Sprintf(format, args...)
	s.violations = record(s.violations, message)
	return failure(status, message)
}

func record[T any](list []T, item T) []T {
	if len(list) == maxRecords {
		return list
	}
	return append(list, item)
}

// object is a JSON object in an answer.
type object = map[string]any

type answer struct {
	status int
	body   object
}

var statusNames = map[int]string{
	http.StatusBadRequest:          "INVALID_ARGUMENT",
	http.StatusUnauthorized:        "UNAUTHENTICATED",
	http.StatusForbidden:           "PERMISSION_DENIED",
	http.StatusNotFound:            "NOT_FOUND",
	http.StatusTooManyRequests:     "RESOURCE_EXHAUSTED",
	http.StatusInternalServerError: "INTERNAL",
	http.StatusServiceUnavailable:  "UNAVAILABLE",
}

// failure is an error in the shape that the three APIs share.
func failure(status int, message string, details ...object) answer {
	body := object{"code": status, "message": message, "status": cmp.Or(statusNames[status], "UNKNOWN")}
	if details != nil {
		body["details"] = details
	}
	return answer{status, object{"error": body}}
}

func (a answer) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(a.status)
	_ = json.NewEncoder(w).Encode(a.body) // fails only if the client has left
}

// decodeStrictly reads a JSON request and, like Google, refuses unknown fields.
func decodeStrictly(r *http.Request, body []byte, into any) bool {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") && decoder.Decode(into) == nil && !decoder.More()
}
