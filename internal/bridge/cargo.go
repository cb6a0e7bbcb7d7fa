package bridge

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// A batch is noted as a cargo before it is sent. Until it is answered, nobody here knows whether the
// peer has its letters, so they count as being there: they go to no other peer and to no socket. A
// link that breaks begins again with the peer's receipt, which settles the doubt.

const (
	// doubtLasts is how long letters wait for that, and at most half of what is left of their hold.
	// Then a repeat is better than a loss: their recipient may have come here because the peer is gone.
	doubtLasts = 10 * time.Minute
	// overtakenAfter is how long the mail behind them waits too. The retry after it comes within handoverTime.
	overtakenAfter = 10 * time.Second
)

// doubt is the letters of one queue that are in a cargo.
type doubt struct {
	seqs []store.Seq // ascending
	sent int64
}

// holdsUp tells whether the whole queue must wait.
func (d doubt) holdsUp(now time.Time) bool { return now.Unix() < d.sent+seconds(overtakenAfter) }

func (d doubt) has(seq store.Seq) bool {
	_, found := slices.BinarySearch(d.seqs, seq)
	return found
}

type doubts map[proto.ID]doubt

// skipIn returns queries that pass over the letters in doubt.
func (all doubts) skipIn(queries []store.Query) []store.Query {
	if len(all) == 0 {
		return queries
	}
	queries = slices.Clone(queries)
	for i, q := range queries {
		queries[i].Skip = merged(q.Skip, all[q.Recipient].seqs)
	}
	return queries
}

// readDoubts leaves out the cargo for one peer, or none if that is nil, and for peers that are no longer listed.
func (b *Bridge) readDoubts(ctx context.Context, except *peer) (doubts, error) {
	cargoes, err := b.opts.DB.Cargoes(ctx)
	return doubtsOf(cargoes, func(number store.Peer) bool {
		p := b.peerNumbered(number)
		return number == store.Here || p != nil && p != except
	}), err
}

func doubtsOf(cargoes []store.Cargo, counts func(store.Peer) bool) doubts {
	all := doubts{}
	for _, cargo := range cargoes {
		if !counts(cargo.Peer) {
			continue
		}
		for _, queue := range cargo.Letters {
			d := all[queue.Recipient]
			all[queue.Recipient] = doubt{merged(d.seqs, queue.Seqs), max(d.sent, cargo.Sent)}
		}
	}
	return all
}

func merged(a, b []store.Seq) []store.Seq {
	both := slices.Concat(a, b)
	slices.Sort(both)
	return both
}

// doubted is the doubts by which users here are served. They matter only for someone who has come
// from a peer, and are loaded on each such arrival. It is safe for concurrent use.
type doubted struct {
	loading sync.Mutex
	latest  atomic.Pointer[doubts]
}

func (d *doubted) get() doubts {
	if latest := d.latest.Load(); latest != nil {
		return *latest
	}
	return nil
}

// loadDoubts also has users served the letters that are no longer in doubt.
func (b *Bridge) loadDoubts(ctx context.Context) (doubts, error) {
	b.doubted.loading.Lock()
	defer b.doubted.loading.Unlock()
	latest, err := b.readDoubts(ctx, nil)
	if err != nil {
		return nil, err
	}
	earlier := b.doubted.get()
	b.doubted.latest.Store(&latest)
	for user, was := range earlier {
		if slices.Equal(was.seqs, latest[user].seqs) {
			continue
		}
		// A batch that was answered in good time has kept nothing from anyone who has left.
		if b.router.Nudged(user); !was.holdsUp(b.opts.Clock.Now()) {
			b.router.Summon(user)
		}
	}
	return latest, nil
}

func appendLetter(letters []store.Removal, recipient proto.ID, seq store.Seq) []store.Removal {
	if len(letters) == 0 || letters[len(letters)-1].Recipient != recipient {
		letters = append(letters, store.Removal{Recipient: recipient})
	}
	last := &letters[len(letters)-1]
	last.Seqs = append(last.Seqs, seq)
	return letters
}

// noteCargo notes a load in place of the last, and takes out the queues whose home has just changed.
func (f *forwarder) noteCargo(ctx context.Context, l *load) error {
	if !f.laden && len(l.stored) == 0 {
		return nil
	}
	now := f.opts.Clock.Now()
	cargo := store.Cargo{Peer: f.number, Sent: now.Unix(), Expires: now.Add(doubtLasts).Unix()}
	for _, letter := range l.stored {
		cargo.Letters = appendLetter(cargo.Letters, letter.Recipient, letter.Seq)
		cargo.Expires = min(cargo.Expires, (cargo.Sent+letter.Expires)/2)
	}
	homes := make([]store.Home, len(cargo.Letters))
	for i, queue := range cargo.Letters {
		homes[i] = l.claims[queue.Recipient]
	}
	noted, err := f.opts.DB.Carry(ctx, cargo, homes)
	if err != nil {
		return err
	}
	f.laden = len(l.stored) > 0
	for i, queue := range cargo.Letters {
		if user := queue.Recipient; !noted[i] {
			l.Letters = slices.DeleteFunc(l.Letters, func(letter wire.Letter) bool { return letter.Recipient == user })
			l.stored = slices.DeleteFunc(l.stored, func(letter *store.Letter) bool { return letter.Recipient == user })
			f.backlog.add(user)
		}
	}
	return nil
}

// settleCargo acts on the receipt with which a mail stream begins.
func (f *forwarder) settleCargo(ctx context.Context, stored []wire.Entry) error {
	cargoes, err := f.opts.DB.Cargoes(ctx)
	if err != nil {
		return err
	}
	// The receipt may be of a batch that was answered, and a letter of that may have come back since.
	if i := slices.IndexFunc(cargoes, func(c store.Cargo) bool { return c.Peer == f.number }); i >= 0 {
		unanswered := doubtsOf(cargoes[i:i+1], func(store.Peer) bool { return true })
		stored = slices.DeleteFunc(stored, func(e wire.Entry) bool { return !unanswered[e.Recipient].has(e.Sent) })
		f.laden = len(unanswered) > 0
	} else { // the note has expired; only a letter that the peer has brought can be back under its old sequence
		stored = slices.DeleteFunc(stored, func(e wire.Entry) bool { return bringerOf(e.Sent) == f.number })
	}
	if err := f.discard(ctx, stored); err != nil {
		return err
	}
	if err := f.noteCargo(ctx, new(load)); err != nil {
		return err
	}
	_, err = f.loadDoubts(ctx)
	return err
}

// deleteOrNote deletes letters that a peer has taken. If their tier is down they become a cargo of
// their own, so that the link carries on.
func (b *Bridge) deleteOrNote(ctx context.Context, taken []store.Removal) error {
	if _, err := b.Mail().Commit(ctx, nil, taken); err == nil || len(taken) == 0 {
		return nil
	}
	cargo := store.Cargo{Peer: store.Here, Expires: b.opts.Clock.Now().Add(proto.NukeHold).Unix(), Letters: taken}
	if err := b.opts.DB.AddCargo(ctx, cargo); err != nil {
		return err
	}
	_, err := b.loadDoubts(ctx)
	return err
}

// deleteTaken finishes the work of deleteOrNote. What fails stays noted.
func (b *Bridge) deleteTaken(ctx context.Context) {
	if !b.opts.Mail.Healthy() {
		return
	}
	cargoes, _ := b.opts.DB.Cargoes(ctx)
	for _, cargo := range cargoes {
		if cargo.Peer != store.Here {
			continue
		}
		if _, err := b.Mail().Commit(ctx, nil, cargo.Letters); err == nil && b.opts.Mail.Healthy() {
			_ = b.opts.DB.DropCargo(ctx, cargo)
		}
	}
}
