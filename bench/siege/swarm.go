//go:build linux

package siege

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto/client"
)

const (
	// maxArriving keeps the sockets that are being opened within the relay's listen queue.
	maxArriving = 64
	redial      = time.Second
)

// Load is what the besiegers brought to bear.
type Load struct {
	Besiegers   int    `json:"besiegers"`
	PeakSockets int    `json:"peak_sockets"`
	Opened      int    `json:"sockets_opened"`
	TurnedAway  int    `json:"turned_away"`
	Bytes       int64  `json:"bytes_sent"`
	LastRefusal string `json:"last_refusal,omitzero"`
}

// swarm is the besiegers of one relay. It is safe for concurrent use.
type swarm struct {
	node     *stage.Node
	arriving chan struct{}
	// ready counts the besiegers that have made their first move.
	ready   atomic.Int64
	running sync.WaitGroup

	mu      sync.Mutex
	load    Load
	sockets int
}

// besieger is one of a swarm, and belongs to one goroutine.
type besieger struct {
	*swarm
	who   *client.Identity
	moved bool
}

// unleash has n besiegers play their part over and over, until ctx ends.
func unleash(ctx context.Context, node *stage.Node, n int, part func(context.Context, *besieger) error) *swarm {
	s := &swarm{node: node, arriving: make(chan struct{}, maxArriving), load: Load{Besiegers: n}}
	for range n {
		s.running.Go(func() {
			for b := (&besieger{swarm: s}); ctx.Err() == nil; stage.Sleep(ctx, redial) {
				round, done := context.WithCancel(ctx)
				if err := part(round, b); err != nil && ctx.Err() == nil {
					b.refused(err)
				}
				done()
			}
		})
	}
	return s
}

func (b *besieger) count(change func(*Load)) {
	if !b.moved {
		b.moved = true
		b.ready.Add(1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.load)
}

func (b *besieger) refused(err error) {
	b.count(func(l *Load) { l.TurnedAway, l.LastRefusal = l.TurnedAway+1, err.Error() })
}

func (b *besieger) sent(bytes int) { b.count(func(l *Load) { l.Bytes += int64(bytes) }) }

// open makes a connection in its turn. It is reset when ctx ends.
func (b *besieger) open(ctx context.Context, connect func(context.Context) (net.Conn, error)) (net.Conn, error) {
	b.arriving <- struct{}{}
	conn, err := connect(ctx)
	<-b.arriving
	if err != nil {
		return nil, err
	}
	b.count(func(l *Load) {
		b.sockets++
		l.Opened, l.PeakSockets = l.Opened+1, max(l.PeakSockets, b.sockets)
	})
	b.running.Add(1)
	context.AfterFunc(ctx, func() {
		defer b.running.Done()
		stage.Reset(conn)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sockets--
	})
	return conn, nil
}

// openSocket is open for a WebSocket, which logs in as who unless that is nil.
func (b *besieger) openSocket(ctx context.Context, who *client.Identity) (socket *client.Conn, err error) {
	_, err = b.open(ctx, func(ctx context.Context) (net.Conn, error) {
		if who == nil {
			socket, err = b.node.Dial(ctx)
		} else {
			socket, err = b.node.Join(ctx, who)
		}
		if err != nil {
			return nil, err
		}
		return socket.NetConn(), nil
	})
	return socket, err
}

// identity is the same in every round.
func (b *besieger) identity() *client.Identity {
	if b.who == nil {
		b.who = client.NewIdentity()
	}
	return b.who
}

var errHungUp = errors.New("the relay hung up")

// ignore reads without answering until the connection ends.
func ignore(conn io.Reader) error {
	for small := make([]byte, 256); ; {
		if _, err := conn.Read(small); err != nil {
			return errHungUp
		}
	}
}
