package redis

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"math"

	"github.com/redis/rueidis"

	"wiltkey-relay/store"
)

// A ledger counts the waiting mail of one payer, or of the whole relay. It lies in another slot
// than the queues, so a letter is charged before it is written and refunded after it is deleted:
// a crash in between counts too much, never too little. Amounts are filed by when their mail
// expires and lapse then, which frees the quota of expired mail and heals what a crash leaked.
const (
	relayLedger = "wk:mail1:relay"
	// ledgerGrain is how many seconds an amount may outlast its mail.
	ledgerGrain = 300
)

var ledgerScript = newScript(allowedWhenFull + lua("ledger"))

// ledger is a set of changes to one ledger in Redis.
type ledger struct {
	key     string
	changes []change
	// applied tells that Redis has made the changes, to the totals in before.
	applied bool
	before  store.Usage
}

type change struct {
	deadline uint32
	amount   store.Usage
}

// books is changes to the relay's ledger and to those of payers. It belongs to one call.
type books struct {
	relay  ledger
	payers map[tag]*ledger
}

func newBooks() *books { return &books{ledger{key: relayLedger}, make(map[tag]*ledger)} }

func (b *books) payer(payer tag) *ledger {
	l := b.payers[payer]
	if l == nil {
		l = &ledger{key: "wk:mail1:payer:" + hex.EncodeToString(payer[:])}
		b.payers[payer] = l
	}
	return l
}

// The directions in which a letter is booked.
const (
	charge = +1
	refund = -1
)

func (b *books) bookRelay(sign int64, h *header) { b.relay.add(sign, h.footprint(), h.expires) }
func (b *books) bookPayer(sign int64, h *header) {
	b.payer(h.payer).add(sign, int64(h.size), h.expires)
}

func (l *ledger) add(sign, bytes int64, expires uint32) {
	deadline := clamp32((int64(expires) + ledgerGrain - 1) / ledgerGrain * ledgerGrain)
	amount := store.Usage{Messages: sign, Bytes: sign * bytes}
	for i := len(l.changes) - 1; i >= 0; i-- {
		if c := &l.changes[i]; c.deadline == deadline {
			c.amount = c.amount.Plus(amount)
			return
		}
	}
	l.changes = append(l.changes, change{deadline, amount})
}

func (l *ledger) invocation(now string) invocation {
	var changes []byte
	for _, c := range l.changes {
		changes = binary.BigEndian.AppendUint32(changes, c.deadline)
		changes = binary.BigEndian.AppendUint64(changes, math.Float64bits(float64(c.amount.Messages)))
		changes = binary.BigEndian.AppendUint64(changes, math.Float64bits(float64(c.amount.Bytes)))
	}
	return invocation{ledgerScript, []string{l.key}, []string{now, rueidis.BinaryString(changes)}}
}

// apply makes all changes in one round trip.
func (b *books) apply(ctx context.Context, client rueidis.Client, now string) error {
	if len(b.relay.changes) == 0 && len(b.payers) == 0 {
		return nil
	}
	ledgers := []*ledger{&b.relay}
	for _, l := range b.payers {
		ledgers = append(ledgers, l)
	}
	return applyLedgers(ctx, client, now, ledgers...)
}

func applyLedgers(ctx context.Context, client rueidis.Client, now string, ledgers ...*ledger) (failure error) {
	calls := make([]invocation, len(ledgers))
	for i, l := range ledgers {
		calls[i] = l.invocation(now)
	}
	for i, result := range evaluate(ctx, client, calls...) {
		totals, err := result.AsIntSlice()
		if failure = cmp.Or(failure, err); err == nil {
			ledgers[i].applied, ledgers[i].before = true, store.Usage{Messages: totals[0], Bytes: totals[1]}
		}
	}
	return failure
}

// Waiting returns how much mail all nodes have in Redis, in the bytes that count against
// MaxStorage. Mail counts for up to five minutes after it expires.
func (s *Store) Waiting(ctx context.Context) (store.Usage, error) {
	relay := ledger{key: relayLedger}
	err := s.call(ctx, func(ctx context.Context, client rueidis.Client) error {
		return applyLedgers(ctx, client, decimal(s.clock.Now().Unix()), &relay)
	})
	return relay.before, err
}
