package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"time"
	"unicode/utf8"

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
		return p.readQueue(l.ctx, user, visit)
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

	stored, nuked := entries[:0], map[proto.ID]bool{}
	for i := range all {
		switch a := &all[i]; {
		case a.failed == nil:
			if stored = append(stored, entries[i]); entries[i].Nuke {
				nuked[entries[i].Recipient] = false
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

// party is what is known here of someone whom a batch names.
type party struct {
	standing store.Standing
	// Of a recipient:
	online, homeless bool
}

func (in *intake) parties(ctx context.Context, letters []wire.Letter) (map[proto.ID]*party, error) {
	parties := map[proto.ID]*party{}
	var everyone, absent []proto.ID
	for i := range letters {
		if id := letters[i].Recipient; parties[id] == nil {
			everyone, parties[id] = append(everyone, id), &party{online: in.router.Online(id)}
			if !parties[id].online {
				absent = append(absent, id)
			}
		}
	}
	for i := range letters {
		if id := letters[i].Sender; parties[id] == nil {
			everyone, parties[id] = append(everyone, id), new(party)
		}
	}
	standings, err := in.opts.DB.Standings(ctx, everyone)
	if err != nil {
		return nil, err
	}
	for i, id := range everyone {
		parties[id].standing = standings[i]
	}
	homes, err := in.opts.DB.Homes(ctx, tagsOf(absent))
	if err != nil {
		return nil, err
	}
	for i, id := range absent {
		if homes[i].Known() {
			continue
		}
		// A backup has the devices and no claims, so a peer may know of a user's home here when this relay does not.
		device, _, err := in.opts.DB.Device(ctx, id)
		if err != nil {
			return nil, err
		}
		parties[id].homeless = device == store.Device{}
	}
	return parties, nil
}

// admit returns the letters that may go to the router, and gives the others their verdict.
func (in *intake) admit(ctx context.Context, letters []wire.Letter, verdicts []wire.Verdict) ([]admitted, error) {
	parties, err := in.parties(ctx, letters)
	if err != nil {
		return nil, err
	}
	now := in.router.Now()
	in.order.age(now)
	all := make([]admitted, 0, len(letters))
	for i := range letters {
		l, to := &letters[i], parties[letters[i].Recipient]
		accepted, _ := router.SplitSeq(l.Seq)
		accepted -= in.link.ahead.Microseconds()
		origin := router.Origin{Hops: l.Hops, Expires: in.expiry(l, to.standing, accepted/1e6, now.Unix())}
		blocked := l.Kind != store.Nuke && to.standing.BlockedUntil > now.Unix()
		switch {
		case !in.sound(l), to.standing.Access == store.Barred, parties[l.Sender].standing.Access == store.Barred:
			verdicts[i] = wire.Refused
		case to.homeless:
			verdicts[i] = wire.Stranger
		case blocked && accepted/1e6 > to.standing.BlockedUntil-seconds(proto.NukeBlock):
			verdicts[i] = wire.Refused // what was accepted before the block stays
		case origin.Expires <= now.Unix():
			verdicts[i] = wire.Later // its own relay deletes it, by its own clock
		default:
			if origin.Seq, err = in.order.place(l.Recipient, l.Sender, accepted, now); err != nil {
				return nil, err
			}
			payer := in.payers[0]
			if !to.online {
				payer = in.payers[1+int(l.Recipient[0])%(payersPerPeer-1)]
			}
			all = append(all, admitted{index: i, origin: origin, sender: router.Sender{ID: l.Sender, Payer: payer}})
		}
	}
	return all, nil
}

// expiry never restarts a hold. Only the home knows of Plus, so it may lengthen one.
func (in *intake) expiry(l *wire.Letter, recipient store.Standing, accepted, now int64) int64 {
	expires, longest := l.Expires-seconds(in.link.ahead), proto.PlusHold
	if l.Kind == store.Nuke {
		longest = proto.NukeHold
	} else if in.router.HasPlus(recipient, now) {
		expires = max(expires, accepted+seconds(proto.PlusHold))
	}
	return min(expires, now+seconds(longest))
}

// sound tells whether a client could have sent the letter, and sets the Size of one that is no file.
// An envelope goes into frames as it is, so it must be the inside of one JSON string.
func (in *intake) sound(l *wire.Letter) bool {
	in.scratch = append(append(append(in.scratch[:0], '"'), l.Envelope...), '"')
	if l.Hops == 0 || l.Hops > maxHops || !isLabel(l.ContentType) || !utf8.Valid(in.scratch) || !json.Valid(in.scratch) {
		return false
	}
	in.scratch = l.Envelope.AppendDecoded(in.scratch[:0])
	size := int64(len(in.scratch))
	switch l.Kind {
	case store.Message:
		l.Size = size
		return size < proto.MinFile
	case store.Nuke:
		l.Size = size
		return size <= proto.MaxNukeEnvelope
	}
	return wire.IsFile(l.Kind) && size <= proto.MaxMeta && l.Size <= proto.MaxFile && l.Body != store.BodyID{}
}

func isLabel(text []byte) bool { return len(text) <= proto.MaxLabel && utf8.Valid(text) }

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
		post.Release()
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
