package google

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"
)

const maxPushToken = 4 << 10 // real ones have under 200 bytes

var fcmAPI = api{
	name:     "FCM",
	origin:   "https://fcm.googleapis.com",
	scope:    "https://www.googleapis.com/auth/firebase.messaging",
	backoff:  time.Second,
	patience: 2 * time.Minute, // nobody is waiting, and a late wake-up beats none
}

// sendRequest is the part of a SendMessageRequest that wakes a phone and shows nothing.
type sendRequest struct {
	Message struct {
		Token   string            `json:"token"`
		Data    map[string]string `json:"data,omitempty"`
		Android struct {
			Priority string `json:"priority"`
		} `json:"android"`
	} `json:"message"`
}

// Push sends a data-only message at high priority; data may be nil. ErrUnregistered asks for the
// token to be deleted, ErrRejected is any other final refusal, and ErrUnavailable comes once the
// retries are spent. Those can take minutes, unless ctx has an earlier deadline.
func (c *Client) Push(ctx context.Context, deviceToken string, data map[string]string) error {
	if c.fcm == nil {
		return ErrNotConfigured
	}
	if deviceToken == "" || len(deviceToken) > maxPushToken {
		return fmt.Errorf("%w: the push token is empty or over %d KB", ErrRejected, maxPushToken>>10)
	}
	var request sendRequest
	request.Message.Token, request.Message.Data, request.Message.Android.Priority = deviceToken, data, "HIGH"
	final, err := c.fcm.call(ctx, "/v1/projects/"+escapeSegment(c.projectID)+"/messages:send", request, &struct{}{})
	switch {
	case final.status/100 != 4, final.status == http.StatusUnauthorized, final.status == http.StatusTooManyRequests:
		return err
	case slices.Contains(final.codes, "UNREGISTERED"):
		// A 404 alone is not enough: a wrong project id would delete every user's token.
		return ErrUnregistered
	}
	return fmt.Errorf("%w: %s: %w", ErrRejected, c.fcm.name, final)
}
