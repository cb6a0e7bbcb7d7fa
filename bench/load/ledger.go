package load

import "fmt"

// Ledger counts what each sender has sent to each recipient against what has arrived. The zero
// value is empty. One goroutine uses it.
type Ledger struct {
	pairs               map[pair]*progress
	Expected, Delivered int
}

type pair struct{ sender, recipient uint32 }

type progress struct {
	flow *Flow
	next uint32
}

// Flow is a numbered series of messages from one sender, each of them to the same recipients.
type Flow struct {
	sent  uint32
	width int
}

// Open starts a flow. A sender has at most one to each recipient.
func (l *Ledger) Open(sender uint32, recipients []uint32) *Flow {
	if l.pairs == nil {
		l.pairs = map[pair]*progress{}
	}
	flow := &Flow{width: len(recipients)}
	for _, recipient := range recipients {
		l.pairs[pair{sender, recipient}] = &progress{flow: flow}
	}
	return flow
}

// Send books the flow's next message and returns its number.
func (l *Ledger) Send(flow *Flow) uint32 {
	l.Expected += flow.width
	flow.sent++
	return flow.sent - 1
}

// Deliver books an arrival, and fails unless it is exactly the message that was due.
func (l *Ledger) Deliver(sender, recipient, number uint32) error {
	p := l.pairs[pair{sender, recipient}]
	var fault string
	switch {
	case p == nil || number >= p.flow.sent:
		fault = "was never sent"
	case number < p.next:
		fault = "was repeated"
	case number > p.next:
		fault = fmt.Sprintf("came while message %d was due, which is lost or overtaken", p.next)
	default:
		p.next++
		l.Delivered++
		return nil
	}
	return fmt.Errorf("message %d from user %d to user %d %s", number, sender, recipient, fault)
}

// Missing counts the deliveries that are still due.
func (l *Ledger) Missing() int { return l.Expected - l.Delivered }
