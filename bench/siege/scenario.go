//go:build linux

package siege

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// scenario is a number of besiegers, and the part that each plays until the relay ends it.
type scenario struct {
	name, about string
	besiegers   int
	part        func(context.Context, *besieger) error
	// welcome marks honest users, none of whom may be turned away.
	welcome bool
}

var scenarios = []scenario{
	{name: "silent", about: "sockets that never log in", besiegers: 10_000, part: neverLogIn},
	{name: "trickle", about: "sockets that trickle a handshake", besiegers: 10_000, part: trickle},
	{name: "halfway", about: "sockets that stop halfway through a 499 KB frame", besiegers: 10_000, part: stopHalfway},
	{name: "unread", about: "senders at full rate and size to readers that never read", besiegers: 100, part: floodReader},
	{name: "invented", about: "identity that broadcasts to invented ids", besiegers: 1, part: broadcastToNobody},
	{name: "vouchers", about: "posters under endless self-signed vouchers", besiegers: 32, part: postVouchers},
	{name: "vps", about: "logged-in sockets with light chat", besiegers: 15_000, part: lurk, welcome: true},
}

const (
	largestMessage = 499 << 10
	// tokenEvery is the pace at which the flood guard refills.
	tokenEvery = 10 * time.Millisecond
	lurkEvery  = 30 * time.Second
)

func neverLogIn(ctx context.Context, b *besieger) error {
	socket, err := b.openSocket(ctx, nil)
	if err != nil {
		return err
	}
	return ignore(socket.NetConn())
}

func trickle(ctx context.Context, b *besieger) error {
	conn, err := b.open(ctx, b.node.Connect)
	if err != nil {
		return err
	}
	// Much of the head comes at once, so that the relay has something to hold.
	piece := "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nCookie: " + strings.Repeat("c", 2<<10)
	for ; ctx.Err() == nil; piece = "c" {
		n, err := conn.Write([]byte(piece))
		if b.sent(n); err != nil {
			return errHungUp
		}
		stage.Sleep(ctx, time.Second)
	}
	return nil
}

// largestFrame is a message just too small to be a file. Its mask is zero, so that it costs nothing to send.
func largestFrame(to proto.ID) []byte {
	frame := ws.NewTextFrame(fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":"%s","envelope":"%s"}`, to, strings.Repeat("e", largestMessage)))
	frame.Header.Masked = true
	return ws.MustCompileFrame(frame)
}

var halfFrame = sync.OnceValue(func() []byte { return largestFrame(stage.InventID())[:largestMessage/2] })

func stopHalfway(ctx context.Context, b *besieger) error {
	socket, err := b.openSocket(ctx, b.identity())
	if err != nil {
		return err
	}
	n, _ := socket.NetConn().Write(halfFrame()) // the read finds a broken socket too
	b.sent(n)
	return ignore(socket.NetConn())
}

func floodReader(ctx context.Context, b *besieger) error {
	reader := client.NewIdentity()
	if _, err := b.openSocket(ctx, reader); err != nil {
		return err
	}
	frame := largestFrame(reader.ID)
	return flood(ctx, b, tokenEvery, func(socket *client.Conn) (int, error) { return socket.NetConn().Write(frame) })
}

func broadcastToNobody(ctx context.Context, b *besieger) error {
	to := make([]proto.ID, proto.MaxRecipients)
	return flood(ctx, b, (1+proto.MaxRecipients/16)*tokenEvery, func(socket *client.Conn) (int, error) {
		for i := range to {
			to[i] = stage.InventID()
		}
		// The dearest sizes: the largest that is stored for each recipient, and the largest of all.
		size := []int{4 << 10, largestMessage}[rand.N(2)]
		return size, socket.Broadcast(to, strings.Repeat("e", size), "text")
	})
}

// flood logs in and writes at a steady pace. It throws the relay's answers away.
func flood(ctx context.Context, b *besieger, every time.Duration, write func(*client.Conn) (int, error)) error {
	socket, err := b.openSocket(ctx, b.identity())
	if err != nil {
		return err
	}
	b.running.Go(func() { _ = ignore(socket.NetConn()) })
	pace := time.NewTicker(every)
	defer pace.Stop()
	for range pace.C {
		n, err := write(socket)
		if b.sent(n); err != nil {
			break
		}
	}
	return errHungUp
}

// postVouchers comes from a new address every time, so that no limit on addresses holds it back.
func postVouchers(ctx context.Context, b *besieger) error {
	for envelope := strings.Repeat("e", 1<<10); ctx.Err() == nil; {
		err := b.node.Post(ctx, client.NewIdentity(), envelope)
		if _, answered := errors.AsType[stage.StatusError](err); answered {
			b.refused(err)
		} else if err != nil {
			return err
		}
		b.sent(len(envelope))
	}
	return nil
}

// lurk writes to itself now and then, and confirms that.
func lurk(ctx context.Context, b *besieger) error {
	socket, err := b.openSocket(ctx, b.identity())
	if err != nil {
		return err
	}
	envelope := strings.Repeat("e", 256)
	for awaited := false; ; {
		wait := rand.N(2 * lurkEvery)
		if awaited {
			wait = maxDelay
		}
		m, err := socket.Next(wait)
		switch {
		case err == nil && m.Envelope == envelope:
			awaited = false
		case err == nil:
			return fmt.Errorf("in place of its mail, a user got %.100s", m.Raw)
		case awaited || !errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("a user waiting for mail: %w", err)
		default:
			awaited = true
			b.sent(len(envelope))
			_ = socket.Send(b.who.ID, envelope, "text") // the read finds a broken socket too
		}
	}
}
