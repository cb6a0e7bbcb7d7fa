package redis

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Letters are admitted here, by store.Waiting.Admit, and Redis only checks that the totals on which
// that rested still hold:
//
//  1. All letters are charged to the ledgers, which return the totals of the payers and the relay.
//  2. The letters are admitted in order, supposing that each queue is fairly full.
//  3. Each queue is written, unless it proves fuller than supposed. Such a queue, and one that had
//     a refusal, is inspected, and goes back to step 2 with its true totals.
//  4. What was not written is refunded.
//
// Nearly always that takes two round trips. Nodes that race for a payer's last room may both be
// refused, but never both admitted.
var (
	supposedShare = store.Usage{Messages: 900, Bytes: 32 << 20}
	supposedQueue = store.Usage{Messages: 9_000, Bytes: 64 << 20}
)

// maxRounds bounds how often other nodes may get to a nearly full queue first.
const maxRounds = 100

var errContended = errors.New("a queue keeps changing")

// batch is the letters of one Put. It belongs to that call.
type batch struct {
	entries    []entry // in the order given
	open       []*queue
	charges    *books
	refusals   []error
	now        string
	maxStorage int64
}

// fate is what has become of a letter.
type fate uint8

const (
	unwritten fate = iota // not yet, or refused
	written               // by this batch
	perhaps               // its write got no answer
	needless              // it is there already, or has expired
)

type entry struct {
	header
	letter  *store.Letter
	queue   *queue
	share   *total
	twin    *entry // an earlier entry for the same letter, whose fate this one shares
	fate    fate
	refusal error
}

// total is an amount in Redis, as supposed or inspected, and with the letters admitted so far.
type total struct{ stored, planned store.Usage }

type queue struct {
	keys      []string
	entries   []*entry // by ascending Seq
	total     total
	shares    map[tag]*total
	inspected bool
	doubtful  bool // a letter was refused on supposed totals
	settled   bool
}

func newBatch(letters []store.Letter, refusals []error, now, maxStorage int64) *batch {
	b := &batch{
		entries: make([]entry, len(letters)), charges: newBooks(),
		refusals: refusals, now: decimal(now), maxStorage: maxStorage,
	}
	queues := make(map[proto.ID]*queue)
	for i := range letters {
		e, letter := &b.entries[i], &letters[i]
		if !Takes(letter) {
			continue
		}
		if letter.Expires <= now {
			e.fate = needless
			continue
		}
		q := b.queueOf(queues, letter.Recipient)
		e.header, e.letter, e.queue = headerOf(letter), letter, q
		q.entries = append(q.entries, e)
	}
	for _, q := range b.open {
		q.arrange()
		for _, e := range q.entries {
			b.charges.bookRelay(charge, &e.header)
			b.charges.bookPayer(charge, &e.header)
		}
	}
	return b
}

// queueOf returns a recipient's queue from known, or opens it.
func (b *batch) queueOf(known map[proto.ID]*queue, recipient proto.ID) *queue {
	q := known[recipient]
	if q == nil {
		q = &queue{keys: queueKeys(recipient), total: total{stored: supposedQueue}, shares: make(map[tag]*total)}
		known[recipient], b.open = q, append(b.open, q)
	}
	return q
}

func (q *queue) shareOf(sender tag) *total {
	share := q.shares[sender]
	if share == nil {
		share = &total{stored: supposedShare}
		q.shares[sender] = share
	}
	return share
}

// arrange sorts the entries, sets repeats aside, and gives the rest their shares.
func (q *queue) arrange() {
	slices.SortStableFunc(q.entries, func(a, b *entry) int { return cmp.Compare(a.seq, b.seq) })
	distinct := q.entries[:0]
	for _, e := range q.entries {
		if n := len(distinct); n > 0 && distinct[n-1].seq == e.seq {
			e.twin, e.queue = distinct[n-1], nil
			continue
		}
		e.share = q.shareOf(e.sender)
		distinct = append(distinct, e)
	}
	q.entries = distinct
}

func (b *batch) store(ctx context.Context, client rueidis.Client) error {
	err := b.charges.apply(ctx, client, b.now)
	for round := 0; err == nil && len(b.open) > 0; round++ {
		if round == maxRounds {
			err = errContended
			break
		}
		b.admit()
		if err = b.write(ctx, client); err == nil {
			err = b.inspect(ctx, client)
		}
	}
	return cmp.Or(err, b.conclude().apply(ctx, client, b.now))
}

// admit decides on the letters of the open queues.
func (b *batch) admit() {
	for _, q := range b.open {
		q.total.planned, q.doubtful = q.total.stored, false
		for _, share := range q.shares {
			share.planned = share.stored
		}
	}
	relay := b.charges.relay.before.Bytes
	payers := make(map[tag]store.Usage, len(b.charges.payers))
	for payer, ledger := range b.charges.payers {
		payers[payer] = ledger.before
	}
	for i := range b.entries {
		e := &b.entries[i]
		q := e.queue
		if q == nil || e.fate == needless {
			continue
		}
		amount, paid := store.Usage{Messages: 1, Bytes: int64(e.size)}, payers[e.payer]
		if !q.settled && !e.letter.Forced {
			waiting := store.Waiting{Share: e.share.planned, Queue: q.total.planned, Sender: paid, Relay: relay + e.footprint() - amount.Bytes}
			e.refusal = waiting.And(e.letter.Elsewhere).Admit(amount.Bytes, amount.Bytes, b.maxStorage)
		}
		if e.refusal != nil && !q.inspected {
			q.doubtful = true // it may yet be admitted, so later letters must leave room for it
		} else if e.refusal != nil {
			continue
		}
		e.share.planned, q.total.planned = e.share.planned.Plus(amount), q.total.planned.Plus(amount)
		payers[e.payer], relay = paid.Plus(amount), relay+e.footprint()
	}
}

func (e *entry) admitted() bool { return e.fate == unwritten && e.refusal == nil }

// write stores the admitted letters, and leaves open the queues for which that is not settled.
func (b *batch) write(ctx context.Context, client rueidis.Client) (failure error) {
	var calls []invocation
	var called []*queue
	for _, q := range b.open {
		if q.settled = !slices.ContainsFunc(q.entries, (*entry).admitted) && !q.doubtful; !q.settled && !q.doubtful {
			calls, called = append(calls, q.put(b.now)), append(called, q)
		}
	}
	for i, result := range evaluate(ctx, client, calls...) {
		stored, err := result.AsBool()
		failure = cmp.Or(failure, err)
		outcome := unwritten
		if _, answered := rueidis.IsRedisErr(err); stored {
			outcome = written
		} else if err != nil && !answered {
			outcome = perhaps
		}
		called[i].settled = stored
		for _, e := range called[i].entries {
			if e.admitted() {
				e.fate = outcome
			}
		}
	}
	b.open = slices.DeleteFunc(b.open, func(q *queue) bool { return q.settled })
	return failure
}

func (q *queue) put(now string) invocation {
	ceilings := appendCeiling(nil, q.total.stored)
	for sender, share := range q.shares {
		ceilings = appendCeiling(append(ceilings, sender[:]...), share.stored)
	}
	size := 0
	for _, e := range q.entries {
		size += memberRoom(e.letter)
	}
	members := make([]byte, 0, size)
	args := append(make([]string, 0, 2+len(q.entries)), now, rueidis.BinaryString(ceilings))
	for _, e := range q.entries {
		if start := len(members); e.admitted() {
			members = appendMember(members, &e.header, e.letter)
			args = append(args, rueidis.BinaryString(members[start:]))
		}
	}
	return invocation{putScript, q.keys, args}
}

func appendCeiling(to []byte, ceiling store.Usage) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(to, clamp32(ceiling.Messages)), clamp32(ceiling.Bytes))
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

// inspect reads the true totals of the open queues, and which of their letters are there already.
func (b *batch) inspect(ctx context.Context, client rueidis.Client) error {
	calls, shares := make([]invocation, len(b.open)), make([][]*total, len(b.open))
	for i, q := range b.open {
		var senders []byte
		for sender, share := range q.shares {
			senders, shares[i] = append(senders, sender[:]...), append(shares[i], share)
		}
		seqs := make([]store.Seq, len(q.entries))
		for j, e := range q.entries {
			seqs[j] = e.seq
		}
		calls[i] = invocation{inspectScript, q.keys, []string{b.now, rueidis.BinaryString(senders), packSeqs(seqs)}}
	}
	for i, result := range evaluate(ctx, client, calls...) {
		reply, err := result.AsIntSlice()
		if err != nil {
			return err
		}
		q := b.open[i]
		q.inspected, q.total.stored, reply = true, store.Usage{Messages: reply[0], Bytes: reply[1]}, reply[3:]
		for _, share := range shares[i] {
			share.stored, reply = store.Usage{Messages: reply[0], Bytes: reply[1]}, reply[2:]
		}
		for j, e := range q.entries {
			if reply[j] > 0 {
				e.fate = needless
			}
		}
	}
	return nil
}

// conclude fills in the refusals, and returns the refunds for what was charged and not written.
func (b *batch) conclude() *books {
	refunds := newBooks()
	for i := range b.entries {
		e := &b.entries[i]
		switch decided := cmp.Or(e.twin, e); {
		case decided.fate == written, decided.fate == needless:
			b.refusals[i] = nil
		case decided.queue != nil && decided.queue.settled:
			b.refusals[i] = decided.refusal
		}
		if e.queue == nil || e.fate == written || e.fate == perhaps {
			continue
		}
		if b.charges.relay.applied {
			refunds.bookRelay(refund, &e.header)
		}
		if b.charges.payers[e.payer].applied {
			refunds.bookPayer(refund, &e.header)
		}
	}
	return refunds
}
