// Package client is a small blocking WiltKey client, for tests, benchmarks and self-checks.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"wiltkey-relay/proto"
)

// Options adjust Dial. The zero value is fine.
type Options struct {
	// TLS replaces the default configuration for wss and https.
	TLS *tls.Config
	// Header is added to the upgrade request.
	Header http.Header
	// NetDial replaces the default TCP dialer.
	NetDial func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Conn is a socket to a relay. Any goroutine may write or Close at any time. Login, Next, Sync,
// Confirm and Buffered read, and serve one goroutine at a time.
type Conn struct {
	// Mute stops the answers to pings, so that the relay gets no confirmation of its mail.
	Mute atomic.Bool
	// Welcome is the AUTH_OK of the login.
	Welcome Incoming

	conn    net.Conn
	writing sync.Mutex

	// Owned by the reader.
	unread    bytes.Buffer // received, but not yet a whole frame or not yet looked at
	fragments []byte
	inbox     [][]byte // whole messages that Next has not returned
	pings     uint64   // sent by Sync
	ponged    bool     // the latest of them was answered
	closed    *CloseError
	// Messages are numbered from 1: the last that Next has returned, the last of those that was mail,
	// and the last in front of an answered ping.
	returned, lastMail, confirmed int
}

// Dial opens a socket to the relay at address: a ws, wss, http or https URL, to whose path /ws is
// added unless it ends so. A refused upgrade gives an error that wraps a ws.StatusError.
func Dial(ctx context.Context, address string, options Options) (*Conn, error) {
	target, err := socketURL(address)
	if err != nil {
		return nil, err
	}
	dialer := ws.Dialer{TLSConfig: options.TLS, Header: ws.HandshakeHeaderHTTP(options.Header), NetDial: options.NetDial}
	conn, early, _, err := dialer.Dial(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("open a WebSocket: %w", err)
	}
	c := &Conn{conn: conn}
	if early != nil {
		received, _ := early.Peek(early.Buffered())
		c.unread.Write(received)
		ws.PutReader(early)
	}
	return c, nil
}

func socketURL(address string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err == nil {
		u.Scheme = map[string]string{"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}[u.Scheme]
	}
	if err != nil || u.Scheme == "" || u.Host == "" {
		return "", fmt.Errorf("%q is no ws://, wss://, http:// or https:// URL", address)
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/ws") + "/ws"
	return u.String(), nil
}

// NetConn returns the connection. To take over reading it, start with Buffered.
func (c *Conn) NetConn() net.Conn { return c.conn }

// Buffered returns the bytes that were received but not decoded, which start at a frame. They last
// until the next read, and do not include the messages that Sync has kept.
func (c *Conn) Buffered() []byte { return c.unread.Bytes() }

// Close drops the connection without a close frame.
func (c *Conn) Close() error { return c.conn.Close() }

type mail struct {
	Type        string   `json:"type"`
	Recipient   string   `json:"recipient_id,omitzero"`
	Recipients  []string `json:"recipients,omitzero"`
	Envelope    string   `json:"envelope"`
	ContentType string   `json:"content_type,omitzero"`
}

// Send sends an envelope to one user. contentType may be empty.
func (c *Conn) Send(to proto.ID, envelope, contentType string) error {
	return c.SendJSON(mail{Type: "SEND_MESSAGE", Recipient: to.String(), Envelope: envelope, ContentType: contentType})
}

// Broadcast sends an envelope to a group. contentType may be empty.
func (c *Conn) Broadcast(to []proto.ID, envelope, contentType string) error {
	recipients := make([]string, len(to))
	for i, id := range to {
		recipients[i] = id.String()
	}
	return c.SendJSON(mail{Type: "BROADCAST_GROUP_MESSAGE", Recipients: recipients, Envelope: envelope, ContentType: contentType})
}

// SendJSON sends any value as one text message.
func (c *Conn) SendJSON(message any) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.WriteFrame(ws.OpText, true, payload)
}

// WriteFrame sends one masked frame in one write, whether or not the protocol allows it there.
// It leaves payload unchanged.
func (c *Conn) WriteFrame(op ws.OpCode, fin bool, payload []byte) error {
	header := ws.Header{Fin: fin, OpCode: op, Length: int64(len(payload)), Masked: true, Mask: ws.NewMask()}
	wire := bytes.NewBuffer(make([]byte, 0, ws.MaxHeaderSize+len(payload)))
	if err := ws.WriteFrame(wire, ws.Frame{Header: header, Payload: payload}); err != nil {
		return err
	}
	ws.Cipher(wire.Bytes()[wire.Len()-len(payload):], header.Mask, 0)

	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := io.Copy(c.conn, wire)
	return err
}
