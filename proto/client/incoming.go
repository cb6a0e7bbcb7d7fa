package client

import (
	"fmt"
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
)

// Incoming is any message from a relay. Only the fields of its Type are set.
type Incoming struct {
	// Raw is the message as it arrived.
	Raw []byte `json:"-"`

	Type    string `json:"type"`
	Message string `json:"message"`

	Challenge            string   `json:"challenge"`
	Difficulty           int      `json:"difficulty"`
	ChallengeID          string   `json:"challenge_id"`
	Seed                 string   `json:"seed"`
	Kind                 string   `json:"kind"`
	Strips               int      `json:"strips"`
	TTL                  int      `json:"ttl"`
	UserID               string   `json:"user_id"`
	Capabilities         []string `json:"capabilities"`
	DeviceToken          string   `json:"device_token"`
	DeviceTokenExpiresAt int64    `json:"device_token_expires_at"`

	SenderID    string `json:"sender_id"`
	Envelope    string `json:"envelope"`
	ContentType string `json:"content_type"`
	Status      string `json:"status"`

	MessageID string `json:"message_id"`
	Size      int64  `json:"size"`
	ExpiresAt int64  `json:"expires_at"`
	Meta      string `json:"meta"`
	Token     string `json:"token"`

	StoryID   string     `json:"story_id"`
	BytesUsed int64      `json:"bytes_used"`
	MaxBytes  int64      `json:"max_bytes"`
	Stories   []Story    `json:"stories"`
	Reactions []Reaction `json:"reactions"`
}

// Story is an entry of a STORIES_FEED.
type Story struct {
	ID         string    `json:"id"`
	SenderID   string    `json:"sender_id"`
	StoryType  string    `json:"story_type"`
	Ciphertext string    `json:"ciphertext_b64"`
	MediaMeta  string    `json:"media_meta"`
	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	BytesUsed  int64     `json:"bytes_used"`
}

// Reaction is an entry of STORY_REACTIONS.
type Reaction struct {
	ID        string    `json:"id"`
	StoryID   string    `json:"story_id"`
	ReactorID string    `json:"reactor_id"`
	Emoji     string    `json:"emoji"`
	CreatedAt time.Time `json:"created_at"`
}

// CloseError is a close frame from the relay.
type CloseError struct {
	Code   frame.Code
	Reason string
}

func (e *CloseError) Error() string {
	return fmt.Sprintf("the relay closed the socket with code %d %q", e.Code, e.Reason)
}

// RejectedError is an AUTH_REJECTED.
type RejectedError struct {
	Reason proto.Rejection
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("the relay rejected the login: %q", e.Reason)
}

// UnexpectedError is an ERROR, or any other message that has no place in a login.
type UnexpectedError struct {
	Got Incoming
}

func (e *UnexpectedError) Error() string {
	return fmt.Sprintf("the relay answered the login with %q %q", e.Got.Type, e.Got.Message)
}
