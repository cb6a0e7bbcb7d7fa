//go:build linux

package wide

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto/client"
)

// fields are a JSON object to send.
type fields = map[string]any

// phone is a user with a socket. One lane uses it.
type phone struct {
	*client.Conn
	*client.Identity
	inbox   chan client.Incoming // nil unless it listens
	release func() bool
}

func identities(n int) []*client.Identity {
	users := make([]*client.Identity, n)
	for i := range users {
		users[i] = client.NewIdentity()
	}
	return users
}

func idsOf(users []*client.Identity) []string {
	ids := make([]string, len(users))
	for i, who := range users {
		ids[i] = who.ID.String()
	}
	return ids
}

// join logs in. The socket lasts until hangUp, or the trial's end.
func (t *trial) join(who *client.Identity) (*phone, error) {
	conn, err := t.node.Join(t.ctx, who)
	if err != nil {
		return nil, err
	}
	p := &phone{Conn: conn, Identity: who, release: context.AfterFunc(t.ctx, func() { stage.Reset(conn.NetConn()) })}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.phones = append(t.phones, p)
	return p, expect("the user id", conn.Welcome.UserID, who.ID.String())
}

func (t *trial) online(users []*client.Identity) []*phone {
	phones := make([]*phone, len(users))
	t.together(len(users), func(i int) (err error) {
		phones[i], err = t.join(users[i])
		return err
	})
	return phones
}

// listeners are online, and answer pings at once.
func (t *trial) listeners(users []*client.Identity) []*phone {
	phones := t.online(users)
	t.together(len(phones), func(i int) error {
		phones[i].listen(t.ctx)
		return nil
	})
	return phones
}

// enrol gets users their device tokens, and then closes every socket.
func (t *trial) enrol(users []*client.Identity) []*client.Identity {
	t.online(users)
	t.hangUp()
	return users
}

func (t *trial) hangUp() {
	for _, p := range t.phones {
		p.release()
		stage.Reset(p.NetConn())
	}
	t.phones = nil
}

// listen reads in the background from now on, so that Sync may no longer be called.
func (p *phone) listen(ctx context.Context) {
	p.inbox = make(chan client.Incoming, 16)
	go func() {
		defer close(p.inbox)
		for {
			got, err := p.Next(patience)
			if err != nil {
				return
			}
			select {
			case p.inbox <- got:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// await returns the next message, which must be of this type.
func (p *phone) await(kind string) (got client.Incoming, err error) {
	if p.inbox == nil {
		got, err = p.Next(patience)
	} else if got = <-p.inbox; got.Raw == nil {
		err = errors.New("the socket ended or fell silent")
	}
	if err == nil && got.Type != kind {
		err = fmt.Errorf("got %.200s", got.Raw)
	}
	if err != nil {
		return got, fmt.Errorf("waiting for %s: %w", kind, err)
	}
	return got, nil
}

// ask sends a frame and returns its answer.
func (p *phone) ask(request fields, kind string) (client.Incoming, error) {
	if err := p.SendJSON(request); err != nil {
		return client.Incoming{}, err
	}
	return p.await(kind)
}

// receive takes n copies of an envelope.
func (p *phone) receive(n int, envelope string) error {
	for range n {
		got, err := p.await("NEW_MESSAGE")
		if err = cmp.Or(err, expect("the envelope", got.Envelope, envelope)); err != nil {
			return err
		}
	}
	return nil
}

// silent fails if anything has come that was not due, such as an ERROR or a repeat.
func (p *phone) silent() error {
	if p.inbox != nil {
		return expect("the number of stray messages", len(p.inbox), 0)
	}
	got, err := p.Next(0)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("a stray message: %.200s", got.Raw))
}

func (p *phone) write(frame []byte) error { return p.WriteFrame(ws.OpText, true, frame) }

// mailFrames spells, ahead of the timing, each lane's message to its share of the users.
func (t *trial) mailFrames(users []*client.Identity, envelope string) [][]byte {
	frames, share := make([][]byte, t.lanes), len(users)/t.lanes
	for lane := range frames {
		to := idsOf(users[lane*share:][:share])
		message := fields{"type": "SEND_MESSAGE", "recipient_id": to[0], "envelope": envelope}
		if t.group > 0 {
			message = fields{"type": "BROADCAST_GROUP_MESSAGE", "recipients": to, "envelope": envelope}
		}
		var err error
		frames[lane], err = json.Marshal(message)
		t.check(err)
	}
	return frames
}
