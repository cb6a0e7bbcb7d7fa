package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// A peer's mail counts against totals of its own, each as large as one sender's: the first for users
// who are online, so that mail which waits cannot stop mail which flows, and the rest for the absent.
const payersPerPeer = 1 + 8

func (p *peer) payer(n int) proto.ID {
	return sha256.Sum256(append([]byte{'p', 'e', 'e', 'r', byte(n)}, p.Key...))
}

// intakes lets one mail stream of a peer run at a time, the newest. It is safe for concurrent use.
type intakes struct {
	running sync.Mutex

	mu     sync.Mutex
	newest net.Conn
}

func (i *intakes) enter(stream net.Conn) {
	i.mu.Lock()
	_ = stream.SetDeadline(time.Time{})
	if i.newest != nil {
		interrupt(i.newest)
	}
	i.newest = stream
	i.mu.Unlock()
	i.running.Lock()
}

// intake gives the batches of one mail stream to the router. It belongs to one goroutine.
type intake struct {
	*peer
	link    *link
	turn    int64
	order   *order
	payers  [payersPerPeer]proto.ID
	scratch []byte
}

func (p *peer) takeMail(l *link, stream net.Conn) error {
	p.intakes.enter(stream)
	defer p.intakes.running.Unlock()
	receipt, turn, err := p.takeReceipt(l.ctx)
	if err != nil {
		return err
	}
	in := &intake{peer: p, link: l, turn: turn}
	in.order = newOrder(p.nodeNumber(), p.router.Now(), func(user proto.ID, visit func(*store.Letter)) error {
		_, err := p.readQueue(l.ctx, user, func(letter *store.Letter) bool { visit(letter); return true })
		return err
	})
	for i := range in.payers {
		in.payers[i] = p.payer(i)
	}
	for answer := wire.Message(&receipt); ; {
		var batch wire.Batch
		if err := exchange(stream, answer, &batch); err != nil {
			return err
		}
		// A batch that has been begun is finished, whatever becomes of the link.
		verdicts, err := in.take(context.WithoutCancel(l.ctx), batch.Letters)
		if err != nil {
			return err
		}
		answer = &wire.Verdicts{Verdicts: verdicts}
	}
}

// admitted is a letter on its way through the router.
type admitted struct {
	index  int
	origin router.Origin
	sender router.Sender
	failed error
}

func (in *intake) take(ctx context.Context, letters []wire.Letter) ([]wire.Verdict, error) {
	verdicts := make([]wire.Verdict, len(letters))
	all, err := in.admit(ctx, letters, verdicts)
	if err != nil {
		return nil, err
	}
	entries := make([]wire.Entry, len(all))
	for i := range all {
		l := &letters[all[i].index]
		entries[i] = wire.Entry{Recipient: l.Recipient, Sent: l.Seq, Got: all[i].origin.Seq, Nuke: l.Kind == store.Nuke}
	}
	if err := in.setReceipt(ctx, in.turn, entries, len(all) > 0); err != nil {
		return nil, err
	}
	in.route(letters, all)

	stored, nuked := entries[:0], happenings{}
	for i := range all {
		switch a := &all[i]; {
		case a.failed == nil:
			if stored = append(stored, entries[i]); entries[i].Nuke {
				nuked[entries[i].Recipient] = noLogin
			}
		case errors.Is(a.failed, store.ErrNotFound):
			verdicts[a.index] = wire.NoBody
		default:
			verdicts[a.index] = wire.Later
		}
	}
	if len(all) > 0 {
		_ = in.setReceipt(ctx, in.turn, stored, false) // the answer may yet do its work
	}
	_ = in.record(ctx, nuked, nil) // so that the peer finds the blocks; else the router's word of them will do
	for _, verdict := range verdicts {
		switch verdict {
		case wire.Stored:
			in.in.Add(1)
		case wire.Refused:
			in.refused.Add(1)
		default:
			in.deferred.Add(1)
		}
	}
	return verdicts, nil
}

// route returns once each letter is stored, or has failed.
func (in *intake) route(letters []wire.Letter, all []admitted) {
	refused := new(gaps)
	for _, payer := range in.payers {
		in.gaps.Store(payer, refused)
		defer in.gaps.Delete(payer)
	}
	news, now := router.NewBell(), in.opts.Clock.Now()
	for i := range all {
		a, l := &all[i], &letters[all[i].index]
		a.sender.Outbox = news
		var post *router.Post
		switch l.Kind {
		case store.Message:
			post = router.NewMessage(&a.sender, l.ContentType, l.Envelope, l.Size, now)
		case store.Nuke:
			post = router.NewNuke(&a.sender, l.Envelope, l.Size, now)
		default:
			post = router.NewFile(&a.sender, l.ContentType, l.Kind, l.Body, l.Size, l.Envelope, now)
		}
		if a.failed = in.router.Send(post.Durable().From(a.origin), l.Recipient); a.failed != nil {
			refused.overtakes(&store.Letter{Recipient: l.Recipient, Sender: l.Sender, Seq: a.origin.Seq, Kind: l.Kind}, a.failed)
		}
	}
	for i := len(all) - 1; i >= 0; i-- { // the last settles last, so that one wait does for most
		a := &all[i]
		for !in.router.Await(&a.sender) {
			<-news
		}
		if refusals := a.sender.Refusals(); len(refusals) > 0 {
			a.failed = refusals[0]
		}
	}
}
