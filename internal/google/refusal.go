package google

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxCodes = 4

var errorCode = regexp.MustCompile(`^[A-Za-z_]{1,40}$`)

// refusal is a reply with an error status. It keeps Google's codes and drops its message, which may
// quote the request.
type refusal struct {
	status     int
	codes      []string // such as PERMISSION_DENIED, UNREGISTERED or invalid_grant
	retryAfter time.Duration
}

func (r refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.status, strings.Join(r.codes, " ")))
}

func newRefusal(resp *http.Response, body []byte, now time.Time) refusal {
	return refusal{
		status:     resp.StatusCode,
		codes:      parseCodes(body),
		retryAfter: parseRetryAfter(resp.Header.Get("Retry-After"), now),
	}
}

// parseCodes reads the APIs' error object, or the token endpoint's error string.
func parseCodes(body []byte) []string {
	type cause struct{ ErrorCode, Reason string }
	var (
		oauth struct{ Error string }
		rpc   struct {
			Error struct {
				Status          string
				Details, Errors []cause
			}
		}
		found, codes []string
	)
	if json.Unmarshal(body, &oauth) == nil {
		found = []string{oauth.Error}
	} else if json.Unmarshal(body, &rpc) == nil {
		found = []string{rpc.Error.Status}
		for _, c := range slices.Concat(rpc.Error.Details, rpc.Error.Errors) {
			found = append(found, c.ErrorCode, c.Reason)
		}
	}
	for _, code := range found {
		if len(codes) < maxCodes && errorCode.MatchString(code) && !slices.Contains(codes, code) {
			codes = append(codes, code)
		}
	}
	return codes
}

// parseRetryAfter reads seconds or an HTTP date. Anything else, and a date in the past, is 0.
func parseRetryAfter(value string, now time.Time) time.Duration {
	// Out of range, ParseUint gives the largest value, which still fits a Duration.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(0, date.Sub(now))
	}
	return 0
}
