//go:build linux

package crowd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	step       = 50 * time.Millisecond
	friends    = 8 // few, so that each pair exchanges enough to show a wrong order
	maxBatch   = 10
	groupEvery = 20
	largeEvery = 100
	filePace   = 15 * time.Second
)

// phone is one user. Its goroutine logs in and sends; each socket has another that reads.
type phone struct {
	crowd *Crowd
	user  history.UserID
	who   *client.Identity
	// idle marks the one phone that never sends, answers or gets anything, for the rule on idle sockets.
	idle     bool
	random   *rand.Rand
	nextSend history.Time
	nextFile history.Time

	// Guarded by the crowd's lock.
	sockets     []*socket
	wanted      int // sockets, until wantedUntil; after that, one
	wantedUntil history.Time
	loginErr    error
	downloaded  map[string]bool // files, by message id
}

func (p *phone) live(ctx context.Context) {
	for stage.Sleep(ctx, step/2+rand.N(step)) {
		open, wanted := p.tend()
		switch {
		case len(open) < wanted:
			p.login(ctx)
		case len(open) > wanted:
			open[rand.N(len(open))].leave()
		case len(open) > 0 && !p.idle && p.crowd.Now() >= p.nextSend:
			p.send(open[rand.N(len(open))])
		}
		for _, s := range open {
			s.answer()
		}
	}
}

// tend ends the sockets whose time has come. It returns those that the phone still uses, and how
// many it should have.
func (p *phone) tend() (open []*socket, wanted int) {
	c := p.crowd
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range p.sockets {
		if s.diesAt != 0 && s.pastLocked(s.diesAt) {
			s.resetLocked()
		}
		if !s.doomed {
			open = append(open, s)
		}
	}
	if c.Now() >= p.wantedUntil || c.calm.Load() {
		return open, 1
	}
	return open, p.wanted
}

func (p *phone) login(ctx context.Context) {
	c := p.crowd
	node, dialled := rand.N(len(c.opts.Nodes)), c.Now()
	conn, err := c.opts.Nodes[node].Join(ctx, p.who)
	if rejected, ok := errors.AsType[*client.RejectedError](err); ok && p.who.Token != "" {
		c.fail(fmt.Errorf("user %d has a good token, but at %s: %w", p.user, c.Now(), rejected))
	}
	if _, ok := errors.AsType[*client.UnexpectedError](err); ok {
		stage.Sleep(ctx, 10*step) // a store is down
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	record := history.Socket{User: p.user, Node: node, Dialled: dialled, Welcomed: c.Now(), Idle: p.idle}
	if err != nil {
		p.loginErr = err
		return
	}
	s := &socket{
		phone: p, conn: conn, node: c.opts.Nodes[node], id: history.SocketID(len(c.record.Sockets)),
		batch: noBatch, offers: map[string]*offer{},
	}
	c.record.Sockets, c.stirred = append(c.record.Sockets, record), record.Welcomed
	p.sockets = append(p.sockets, s)
	c.running.Go(func() { s.listen(ctx) })
}

// send writes a batch and its ping, unless the socket is still waiting for a receipt.
func (p *phone) send(s *socket) {
	first, batch := p.compose(s)
	for i, m := range batch {
		to := make([]proto.ID, len(m.To))
		for j, user := range m.To {
			to[j] = p.crowd.phones[user].who.ID
		}
		// A write fails on a broken socket, which its reader finds too.
		if text := envelope(first+history.MessageID(i), int(m.Size)); len(to) == 1 {
			_ = s.conn.Send(to[0], text, "text")
		} else {
			_ = s.conn.Broadcast(to, text, "group_message")
		}
	}
	if len(batch) > 0 {
		_ = s.conn.WriteFrame(ws.OpPing, true, nil)
	}
}

// compose draws the next batch and records it.
func (p *phone) compose(s *socket) (first history.MessageID, batch []history.Message) {
	c := p.crowd
	c.mu.Lock()
	defer c.mu.Unlock()
	record, now := &c.record, c.Now()
	if s.batch != noBatch || s.doomed || len(record.Messages) >= c.allowed {
		return 0, nil
	}
	s.batch = history.BatchID(len(record.Batches))
	record.Batches = append(record.Batches, history.Batch{Socket: s.id, Sent: now})
	for range min(1+p.random.IntN(maxBatch), c.allowed-len(record.Messages)) {
		batch = append(batch, p.draw(s.batch, now))
	}
	first = history.MessageID(len(record.Messages))
	record.Messages = append(record.Messages, batch...)
	pause := float64(len(batch)) / min(c.opts.Rate/float64(c.opts.Users), MaxRate)
	p.nextSend = max(p.nextSend, now-4*step) + time.Duration(pause*float64(time.Second))
	return first, batch
}

func (p *phone) draw(batch history.BatchID, now history.Time) history.Message {
	m := history.Message{Batch: batch, Size: 64 + p.random.Int32N(400)}
	switch {
	case p.random.IntN(p.crowd.opts.FileEvery) == 0 && now >= p.nextFile:
		m.File, m.Size, p.nextFile = true, proto.MinFile+p.random.Int32N(200<<10), now+filePace
	case p.random.IntN(largeEvery) == 0:
		m.Size = 2 << (10 + p.random.IntN(7))
	}
	users, recipients := p.crowd.opts.Users, 1
	if p.random.IntN(groupEvery) == 0 {
		recipients = 2 + p.random.IntN(friends)
	}
	for range recipients {
		friend := history.UserID((int(p.user) + 1 + p.random.IntN(min(friends, users-1))) % users)
		if !slices.Contains(m.To, friend) {
			m.To = append(m.To, friend)
		}
	}
	return m
}
