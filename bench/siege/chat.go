//go:build linux

package siege

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	chatters  = 50
	chatEvery = 100 * time.Millisecond
	// maxDelay is the wait for one message from which chat counts as stopped.
	maxDelay = 5 * time.Second
)

// Chat is how the connected users fared.
type Chat struct {
	Sent     int           `json:"sent"`
	Lost     int           `json:"lost"`
	Refused  int           `json:"refused"`
	Dropped  int           `json:"sockets_dropped"`
	P99      time.Duration `json:"p99_ns"`
	Slowest  time.Duration `json:"slowest_ns"`
	LastWord string        `json:"last_error,omitzero"`
}

func (c Chat) stopped() bool {
	return c.Sent == 0 || c.Lost > 0 || c.Dropped > 0 || c.Slowest > maxDelay
}

// circle is users who each write to the next. An envelope is the time at which it was sent.
type circle struct {
	conns            []*client.Conn
	started          time.Time
	hush             context.CancelFunc
	writing, reading sync.WaitGroup

	mu     sync.Mutex
	chat   Chat
	delays []time.Duration
}

func startChat(ctx context.Context, node *stage.Node) (*circle, error) {
	c := &circle{started: time.Now()}
	ctx, c.hush = context.WithCancel(ctx)
	var ids []proto.ID
	for range chatters {
		who := client.NewIdentity()
		conn, err := node.Join(ctx, who)
		if err != nil {
			c.finish()
			return nil, err
		}
		c.conns, ids = append(c.conns, conn), append(ids, who.ID)
	}
	for i, conn := range c.conns {
		c.writing.Go(func() { c.write(ctx, conn, ids[(i+1)%chatters]) })
		c.reading.Go(func() { c.read(conn) })
	}
	return c, nil
}

func (c *circle) write(ctx context.Context, conn *client.Conn, to proto.ID) {
	for stage.Sleep(ctx, chatEvery/2+rand.N(chatEvery)) {
		c.mu.Lock()
		c.chat.Sent++
		c.mu.Unlock()
		_ = conn.NetConn().SetWriteDeadline(time.Now().Add(maxDelay))
		if conn.Send(to, fmt.Sprintf("%-256d", time.Since(c.started)), "text") != nil {
			return
		}
	}
}

func (c *circle) read(conn *client.Conn) {
	for latest, open := time.Duration(0), true; open; {
		m, err := conn.Next(time.Hour)
		now := time.Since(c.started)
		sent, _ := strconv.ParseInt(strings.TrimSpace(m.Envelope), 10, 64)
		c.mu.Lock()
		switch open = err == nil; {
		case errors.Is(err, os.ErrDeadlineExceeded):
			open = true
		case err != nil:
			c.chat.Dropped++
			c.chat.LastWord = err.Error()
		case m.Type == "ERROR":
			c.chat.Refused++
			c.chat.LastWord = m.Message
		case time.Duration(sent) > latest: // so a repeat makes up for no loss
			latest = time.Duration(sent)
			c.delays = append(c.delays, now-latest)
		}
		c.mu.Unlock()
	}
}

// finish stops the writing, waits for what is on its way, and closes the sockets.
func (c *circle) finish() Chat {
	c.hush()
	c.writing.Wait()
	chat := c.tally()
	for deadline := time.Now().Add(maxDelay); chat.Lost > chat.Refused && time.Now().Before(deadline); chat = c.tally() {
		time.Sleep(chatEvery)
	}
	for _, conn := range c.conns {
		conn.Close()
	}
	c.reading.Wait()
	return chat
}

func (c *circle) tally() Chat {
	c.mu.Lock()
	defer c.mu.Unlock()
	chat, n := c.chat, len(c.delays)
	if chat.Lost = chat.Sent - n; n > 0 {
		slices.Sort(c.delays)
		chat.P99, chat.Slowest = c.delays[n*99/100], c.delays[n-1]
	}
	return chat
}
