//go:build linux

// Package crowd is many phones that write to each other through a relay, suffer what phones suffer,
// and record all that they see.
package crowd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto/client"
)

// MaxRate is how many messages a second one phone sends at most. With its pings, that stays well
// inside the flood guard.
const MaxRate = 50

// Options describe a crowd.
type Options struct {
	Seed  uint64
	Users int
	Nodes []*stage.Node
	// Rate is the messages a second of all phones together.
	Rate float64
	// FileEvery makes one message in so many a file, as far as the pace for files allows.
	FileEvery int
}

// Crowd is the phones and their record. One goroutine calls its methods.
type Crowd struct {
	opts    Options
	phones  []*phone
	users   map[string]history.UserID
	random  *rand.Rand
	started time.Time
	cancel  context.CancelFunc
	running sync.WaitGroup
	calm    atomic.Bool

	// mu guards the rest, and the fields of phones and sockets that say so. Times are read under it.
	mu      sync.Mutex
	record  history.History
	allowed int          // messages that may have been sent by now
	stirred history.Time // the latest login, arrival or confirmation
	failure error
}

// Gather enrols the users, and returns once all are online. They send nothing before Allow.
func Gather(ctx context.Context, o Options) (*Crowd, error) {
	c := &Crowd{opts: o, users: map[string]history.UserID{}, random: rand.New(rand.NewPCG(o.Seed, 1)), started: time.Now()}
	for user := range history.UserID(o.Users + 1) {
		var seed [32]byte
		binary.BigEndian.PutUint64(seed[:], o.Seed)
		binary.BigEndian.PutUint32(seed[8:], uint32(user))
		p := &phone{
			crowd: c, user: user, who: client.IdentityFromSeed(seed), downloaded: map[string]bool{},
			idle: int(user) == o.Users, random: rand.New(rand.NewPCG(o.Seed, uint64(user)+2)),
		}
		c.phones, c.users[p.who.ID.String()] = append(c.phones, p), user
	}
	ctx, c.cancel = context.WithCancel(ctx)
	for _, p := range c.phones {
		c.running.Go(func() { p.live(ctx) })
	}
	if err := c.awaitRest(ctx, 0); err != nil {
		c.Disperse()
		return nil, err
	}
	return c, nil
}

// Disperse closes every socket, and returns the record.
func (c *Crowd) Disperse() *history.History {
	c.cancel()
	c.running.Wait()
	return &c.record
}

// Now is the time by the record's clock.
func (c *Crowd) Now() history.Time { return time.Since(c.started) }

// Allow lets the phones send until there have been so many messages in all.
func (c *Crowd) Allow(messages int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allowed = messages
}

// Sent counts the messages so far. It fails once a phone has met what no relay may do.
func (c *Crowd) Sent() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.record.Messages), c.failure
}

// Note adds a fault to the record.
func (c *Crowd) Note(f history.Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.record.Faults = append(c.record.Faults, f)
}

func (c *Crowd) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failure = err
	}
}

const (
	// lull is longer than any pause within the delivery of a backlog.
	lull      = time.Second
	restLimit = 2 * time.Minute
)

// Drain ends the sending and the mishaps, and lets everyone fetch their mail: first on the sockets
// that they have, waiting up to patience for what is missing, and then after one more login.
func (c *Crowd) Drain(ctx context.Context, patience time.Duration) error {
	c.Allow(0)
	c.calm.Store(true)
	for deadline := time.Now().Add(patience); ; stage.Sleep(ctx, lull) {
		if err := c.awaitRest(ctx, lull); err != nil {
			return err
		}
		c.mu.Lock()
		verdict := history.Check(&c.record)
		c.mu.Unlock()
		// Mail that may be missing may also be on its way, from a tier that has only just come back.
		recovering := verdict.Due > verdict.Delivered && len(c.opts.Nodes) > 1
		if verdict.Breaches[history.Lost] == 0 && !recovering || time.Now().After(deadline) {
			break
		}
	}
	c.mu.Lock()
	c.record.Relogin = c.Now()
	for _, p := range c.phones {
		for _, s := range p.sockets {
			s.resetLocked()
		}
	}
	c.mu.Unlock()
	return c.awaitRest(ctx, lull)
}

// awaitRest waits until everyone has one socket, nothing is unanswered, and nothing has come for a while.
func (c *Crowd) awaitRest(ctx context.Context, quiet time.Duration) error {
	for deadline := time.Now().Add(restLimit); stage.Sleep(ctx, 50*time.Millisecond); {
		if _, err := c.Sent(); err != nil {
			return err
		}
		if err := c.unrest(quiet); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the crowd has not come to rest in %s: %w", restLimit, err)
		}
	}
	return ctx.Err()
}

func (c *Crowd) unrest(quiet time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.phones[:c.opts.Users] {
		if len(p.sockets) != 1 || p.sockets[0].doomed {
			return fmt.Errorf("user %d has %d sockets; the last failed login: %w", p.user, len(p.sockets), p.loginErr)
		}
		if s := p.sockets[0]; s.batch != noBatch || len(s.unconfirmed) > 0 || len(s.offers) > 0 {
			return fmt.Errorf("socket %d waits for a receipt (%t), a ping behind %d messages, or %d files",
				s.id, s.batch != noBatch, len(s.unconfirmed), len(s.offers))
		}
	}
	if c.Now()-c.stirred < quiet {
		return errors.New("mail keeps coming")
	}
	return nil
}
