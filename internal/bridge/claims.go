package bridge

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// maxClaims is how many users one peer may be the home of.
	maxClaims = 2_000_000
	// rereadEvery makes up for news that was lost.
	rereadEvery = time.Minute
	// recountEvery is how often lapsed claims are taken off a peer's count.
	recountEvery = time.Hour
	// stampSlack is how far apart two readings of one stamp can be, and so how far in the future.
	stampSlack = int64(2 * time.Second / time.Millisecond)
)

// claimReader is the state of reading one peer's claims. Its lock is held throughout a reading.
type claimReader struct {
	sync.Mutex
	count     int64
	recountAt time.Time
}

// announce has the peers read this relay's claims.
func (b *Bridge) announce() {
	b.tell(wire.Notes{News: true})
	for _, p := range b.peers {
		p.ourNews.Poke()
	}
}

func (p *peer) keepAnnouncing() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.ourNews:
		}
		if l := p.newest(); l != nil { // a new link begins with a reading anyway
			_ = l.ask(l.ctx, wire.ForNews, func(net.Conn) error { return nil })
		}
	}
}

// showClaims answers with the page behind a version.
func (p *peer) showClaims(l *link, stream net.Conn) error {
	var after wire.Number
	if err := wire.Read(stream, &after); err != nil {
		return err
	}
	homes, latest, err := p.opts.DB.OwnClaims(l.ctx, after.Value, wire.MaxClaims)
	if err != nil {
		return err
	}
	page := wire.Claims{Latest: latest, Claims: make([]wire.Claim, len(homes))}
	for i, h := range homes {
		page.Claims[i] = wire.Claim{Tag: h.Tag, Version: h.Version, Stamp: h.Stamp, BlockedUntil: h.BlockedUntil}
	}
	return wire.Write(stream, &page)
}

func (p *peer) keepReadingClaims() {
	for pause := rereadEvery; p.await(p.ctx, p.theirNews, pause); {
		pause = rereadEvery
		if l := p.newest(); l != nil && p.readClaims(l.ctx, l) != nil {
			pause = retryEvery
		}
	}
}

// readClaims returns once all claims that the peer had made before the call have taken effect.
func (p *peer) readClaims(ctx context.Context, l *link) error {
	p.reader.Lock()
	defer p.reader.Unlock()
	cursor, err := p.opts.DB.Cursor(ctx, p.number)
	for more := true; more && err == nil; {
		var page wire.Claims
		err = l.ask(ctx, wire.ForClaims, func(stream net.Conn) error { return exchange(stream, &wire.Number{Value: cursor}, &page) })
		switch {
		case err != nil:
			return err
		case page.Latest < cursor && len(page.Claims) == 0: // it has a new database, and its clock was set back
			cursor = 0
		case len(page.Claims) == 0:
			return nil
		default:
			if err := p.applyClaims(ctx, l, page.Claims); err != nil {
				return err
			}
			cursor, more = page.Claims[len(page.Claims)-1].Version, len(page.Claims) == wire.MaxClaims
		}
		err = p.opts.DB.SetCursor(ctx, p.number, cursor)
	}
	return err
}

func (p *peer) applyClaims(ctx context.Context, l *link, claims []wire.Claim) (err error) {
	// An earlier login that was recorded behind these claims would outbid them, and be missed by their handover.
	if err := p.recordLogins(); err != nil {
		return err
	}
	now, r := p.router.Now(), &p.reader
	if now.After(r.recountAt) {
		if r.count, err = p.opts.DB.CountClaims(ctx, p.number); err != nil {
			return err
		}
		r.recountAt = now.Add(recountEvery)
	}
	tags := make([]store.Tag, len(claims))
	for i := range claims {
		c := &claims[i]
		tags[i], c.Stamp = c.Tag, min(c.Stamp-l.ahead.Milliseconds(), now.UnixMilli()+stampSlack)
		if c.BlockedUntil != 0 {
			c.BlockedUntil = min(c.BlockedUntil-seconds(l.ahead), now.Add(proto.NukeBlock).Unix())
		}
	}
	before, after := make([]store.Home, len(claims)), make([]store.Home, len(claims))
	err = p.opts.DB.ChangeHomes(ctx, tags, func(i int, home *store.Home) {
		if before[i] = *home; r.count < maxClaims || home.At(p.number) {
			p.weigh(home, &claims[i])
		}
		after[i] = *home
	})
	if err != nil {
		return err
	}

	var claimed []store.Tag
	blocksChanged := false
	for i := range tags {
		was, is := &before[i], &after[i]
		blocksChanged = blocksChanged || *was != *is && max(was.BlockedUntil, is.BlockedUntil) > 0
		switch {
		case is.At(store.Here) && is.Stamp != was.Stamp:
			p.announce()
		case is.At(p.number) && !was.At(p.number):
			r.count++
			claimed = append(claimed, tags[i])
			if was.At(store.Here) {
				p.seeOff(ctx, was)
			}
		}
	}
	if blocksChanged {
		p.loadBlocks(ctx)
	}
	p.follow(claimed)
	for group := range slices.Chunk(claimed, wire.MaxTags) {
		p.tell(wire.Notes{Claimed: wire.Handover{Tags: group}})
	}
	return nil
}

// weigh lets the peer's claim replace a home if its login is the later one.
func (p *peer) weigh(home *store.Home, claim *wire.Claim) {
	switch holder := p.peerAt(home); {
	case home.At(store.Here):
		// Logins that changed nothing were not announced, and may be the later ones.
		if latest, _ := p.logins.latest.Peek(home.Tag); latest > claim.Stamp && home.Stamp <= claim.Stamp {
			setStamp(home, latest)
		}
		if !outbids(claim.Stamp, p.Key, home.Stamp, p.self) {
			return
		}
	case holder == p:
		if claim.Version <= home.Version && claim.Stamp <= home.Stamp+stampSlack {
			return
		}
	case holder != nil && !outbids(claim.Stamp, p.Key, home.Stamp, holder.Key):
		return
	}
	*home = store.Home{Tag: claim.Tag, Peer: p.number, ID: home.ID, BlockedUntil: claim.BlockedUntil, Version: claim.Version}
	setStamp(home, max(claim.Stamp, 0))
}

// contest takes back the users who logged in on this node after the login that another node has let
// win. It does not block.
func (b *Bridge) contest(claimed []store.Tag) {
	tags := slices.DeleteFunc(slices.Clone(claimed), func(tag store.Tag) bool { return !b.logins.latest.Contains(tag) })
	if len(tags) == 0 {
		return
	}
	b.running.Go(func() {
		regained := false
		_ = b.opts.DB.ChangeHomes(b.ctx, tags, func(_ int, home *store.Home) { // or else their next login does
			if latest, _ := b.logins.latest.Peek(home.Tag); b.peerAt(home) != nil && latest > home.Stamp {
				*home, regained = store.Home{Tag: home.Tag, Peer: store.Here, ID: home.ID}, true
				setStamp(home, latest)
			}
		})
		if regained {
			b.announce()
		}
	})
}

// outbids decides a tie by the relays' keys, so that all decide it alike.
func outbids(stamp int64, key []byte, otherStamp int64, otherKey []byte) bool {
	return stamp > otherStamp || stamp == otherStamp && bytes.Compare(key, otherKey) > 0
}

// seeOff sends a former user's mail after them. Their block goes with a nuke that still waits, and
// otherwise ends, as it would by a login here.
func (b *Bridge) seeOff(ctx context.Context, home *store.Home) {
	b.Waiting(home.ID)
	b.Silent(home.ID)
	if home.BlockedUntil > 0 && b.router.Flush(ctx) == nil {
		_ = b.yieldBlock(ctx, home.ID) // or else it runs out
	}
}
