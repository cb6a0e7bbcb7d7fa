//go:build linux

package load

import (
	"bytes"
	"fmt"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/wire"
)

const (
	natsConnect = `CONNECT {"verbose":false,"pedantic":false,"protocol":1,"echo":false}` + "\r\n"
	// A work queue deletes a message when it is acknowledged, as a mailbox does.
	streamConfig   = `{"name":"MAIL","subjects":["u.*"],"storage":"file","retention":"workqueue"}`
	consumerConfig = `{"stream_name":"MAIL","config":{"durable_name":"c%[1]d","filter_subject":"u.%[1]d",` +
		`"deliver_subject":"d.%[1]d","ack_policy":"explicit","ack_wait":3600000000000}}`
)

// NATS is the dialect of nats-server over WebSocket. Each user has a subject, and a group shares
// one, so a broadcast is a single publish with no list of recipients.
type NATS struct {
	// JetStream keeps mail in one file stream, with a durable push consumer for each Mailbox.
	JetStream bool
}

func (NATS) upgrades() bool                         { return true }
func (NATS) opcode() ws.OpCode                      { return ws.OpBinary }
func (NATS) greet(u *User)                          { u.stream, u.greeted = nil, false }
func (NATS) spell(envelope []byte) ([]byte, string) { return envelope, "\r\n" }

func (NATS) address(from *User, to []*User, size int) []byte {
	if from.Group != 0 {
		return fmt.Appendf(nil, "PUB g.%d %d\r\n", from.Group, size)
	}
	return fmt.Appendf(nil, "PUB u.%d %d\r\n", to[0].number, size)
}

// askReceipt serves JetStream. The stream stores in order, so one answered publish vouches for all
// before it.
func (NATS) askReceipt(u *User) { request(u, "u.receipt", "receipt", "") }

func request(u *User, subject, answer, body string) {
	u.say(ws.OpBinary, fmt.Appendf(nil, "PUB %s r.%d.%s %d\r\n%s\r\n", subject, u.number, answer, len(body), body))
}

func (n NATS) receive(u *User, payload []byte) (err error) {
	u.stream = resume(u.stream, payload, func(data []byte) (used int) {
		for err == nil {
			var op wire.Operation
			if op, err = wire.CutOperation(data[used:]); op.Size == 0 {
				break
			}
			used += op.Size
			err = n.handle(u, op)
		}
		return used
	})
	return err
}

func (n NATS) handle(u *User, op wire.Operation) error {
	switch {
	case bytes.HasPrefix(op.Subject, []byte("r.")):
		return answered(u, op)
	case op.Subject != nil:
		if op.Reply != nil {
			u.say(ws.OpBinary, fmt.Appendf(nil, "PUB %s 0\r\n\r\n", op.Reply))
		}
		return u.deliver(op.Payload)
	case u.state == leaving:
	case string(op.Line) == "PING":
		u.say(ws.OpBinary, []byte("PONG\r\n"))
	case string(op.Line) == "PONG" && n.JetStream && u.Mailbox && !u.enrolled:
		request(u, "$JS.API.STREAM.CREATE.MAIL", "stream", streamConfig)
	case string(op.Line) == "PONG":
		u.welcomed()
	case !bytes.HasPrefix(op.Line, []byte("INFO ")):
		return fmt.Errorf("NATS said %.400s", op.Line)
	case u.state == joining && !u.greeted:
		u.greeted = true
		u.say(ws.OpBinary, n.login(u))
	}
	return nil
}

func (n NATS) login(u *User) []byte {
	text := []byte(natsConnect)
	switch {
	case n.JetStream:
		text = fmt.Appendf(text, "SUB d.%[1]d 1\r\nSUB r.%[1]d.* 2\r\n", u.number)
	case u.Group != 0:
		text = fmt.Appendf(text, "SUB g.%d 1\r\n", u.Group)
	default:
		text = fmt.Appendf(text, "SUB u.%d 1\r\n", u.number)
	}
	return append(text, "PING\r\n"...)
}

// answered takes JetStream's answer to a request.
func answered(u *User, op wire.Operation) error {
	switch {
	case len(op.Payload) == 0 || bytes.Contains(op.Payload, []byte(`"error"`)):
		return fmt.Errorf("JetStream answered %s with %q", op.Subject, op.Payload)
	case bytes.HasSuffix(op.Subject, []byte(".stream")):
		request(u, fmt.Sprintf("$JS.API.CONSUMER.CREATE.MAIL.c%d", u.number), "consumer", fmt.Sprintf(consumerConfig, u.number))
	case bytes.HasSuffix(op.Subject, []byte(".consumer")):
		u.enrolled = true
		u.welcomed()
	default:
		u.receipts--
	}
	return nil
}
