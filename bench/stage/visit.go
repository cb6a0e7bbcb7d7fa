//go:build linux

package stage

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const visitLimit = 20 * time.Second

var (
	errDown = errors.New("the relay is down")
	errDied = errors.New("the relay died")

	web = http.Client{Timeout: visitLimit, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
)

// stranger returns the header by which a proxy on loopback gives a client limits of its own.
func stranger() http.Header {
	return http.Header{"X-Real-Ip": {fmt.Sprintf("2001:db8:%x:%x::1", rand.IntN(1<<16), rand.IntN(1<<16))}}
}

// Connect opens a bare TCP connection.
func (n *Node) Connect(ctx context.Context) (net.Conn, error) {
	addr := n.Addr()
	if addr == nil {
		return nil, errDown
	}
	return (&net.Dialer{Timeout: visitLimit, KeepAlive: -1}).DialContext(ctx, "tcp", addr.String())
}

// Dial opens a WebSocket, without logging in.
func (n *Node) Dial(ctx context.Context) (*client.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, visitLimit)
	defer cancel()
	return client.Dial(ctx, "ws://localhost", client.Options{
		Header:  stranger(),
		NetDial: func(ctx context.Context, _, _ string) (net.Conn, error) { return n.Connect(ctx) },
	})
}

// Join opens a WebSocket and logs in.
func (n *Node) Join(ctx context.Context, who *client.Identity) (*client.Conn, error) {
	conn, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { Reset(conn.NetConn()) })()
	if err := conn.Login(who); err != nil {
		Reset(conn.NetConn())
		return nil, err
	}
	return conn, nil
}

// Reset ends a connection as a lost network does, which also frees its port at once.
func Reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // it may be closed already
	_ = conn.Close()
}

// Get returns the body of a REST answer, and fails on any status but 200.
func (n *Node) Get(ctx context.Context, path string, header http.Header) ([]byte, error) {
	return n.request(ctx, http.MethodGet, path, header, nil, http.StatusOK)
}

// Post sends mail over REST, under a voucher that its recipient signs for a made-up sender.
func (n *Node) Post(ctx context.Context, to *client.Identity, envelope string) error {
	sender, expiry := InventID().String(), time.Now().Add(time.Hour).Unix()
	body, err := json.Marshal(map[string]any{
		"recipient_id": to.ID.String(), "envelope": envelope,
		"voucher": map[string]any{
			"recipient_public_key": to.Pubkey(), "sender_key_hash": sender, "expiry": expiry,
			"signature": to.Sign(proto.VoucherText(sender, expiry)),
		},
	})
	if err != nil {
		return err
	}
	header := http.Header{"X-Wiltkey-Spam-Protection": {"voucher"}, "Content-Type": {"application/json"}}
	_, err = n.request(ctx, http.MethodPost, "/api/v1/queue/post", header, body, http.StatusAccepted)
	return err
}

// StatusError is a REST answer other than the one hoped for.
type StatusError int

func (e StatusError) Error() string { return fmt.Sprint("the relay answered ", int(e)) }

func (n *Node) request(ctx context.Context, method, path string, header http.Header, body []byte, want int) ([]byte, error) {
	addr := n.Addr()
	if addr == nil {
		return nil, errDown
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+addr.String()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = stranger()
	for name, values := range header {
		request.Header[name] = values
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != want {
		return nil, StatusError(response.StatusCode)
	}
	return answer, err
}

// InventID returns an id that belongs to nobody.
func InventID() (id proto.ID) {
	for i := range id {
		id[i] = byte(rand.Uint32())
	}
	return id
}

// Sleep waits, and tells whether ctx is still going.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
