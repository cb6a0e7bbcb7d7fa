package bridge

import (
	"log/slog"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/store"
)

const (
	// maxPeers leaves the lower half of the node numbers to a cluster's nodes.
	maxPeers = router.MaxNodes - router.ClusterNodes
	// maxLinks is how many links one peer may have to this node. One more closes the oldest.
	maxLinks = 64
)

// peer is a listed relay. It is safe for concurrent use.
type peer struct {
	config.Peer
	*Bridge
	log    *slog.Logger
	number store.Peer

	mu       sync.Mutex
	links    []*link // oldest first
	relinked router.Bell
	// places has an item for each stream that is being served.
	places chan struct{}

	// ourNews and theirNews ring when claims have changed, here and there.
	ourNews, theirNews router.Bell
	statuses           chan wire.Status
	// forwarder is set while this node is the one that sends to the peer.
	forwarder atomic.Pointer[forwarder]
	// copies maps a file here to its copy at the peer.
	copies *lru.Cache[store.BodyID, store.BodyID]

	reader  claimReader
	intakes intakes
}

func newPeer(b *Bridge, listed config.Peer, position int) *peer {
	copies, _ := lru.New[store.BodyID, store.BodyID](4096) // it fails only for no size
	return &peer{
		Peer: listed, Bridge: b, log: b.opts.Log.With("peer", position), copies: copies, places: make(chan struct{}, maxStreams),
		relinked: router.NewBell(), ourNews: router.NewBell(), theirNews: router.NewBell(), statuses: make(chan wire.Status, wire.MaxTyping),
	}
}

func (p *peer) run() {
	p.running.Go(p.keepSending)
	p.running.Go(p.keepReadingClaims)
	p.running.Go(p.keepAnnouncing)
	p.running.Go(p.keepSendingStatuses)
	if p.URL != "" {
		p.running.Go(p.keepDialling)
	}
}

// nodeNumber is what marks the sequences of the peer's mail, so that they meet no others.
func (p *peer) nodeNumber() int { return router.MaxNodes - int(p.number) }

// bringerOf undoes nodeNumber for a letter's sequence.
func bringerOf(seq store.Seq) store.Peer {
	if _, node := router.SplitSeq(seq); node >= router.ClusterNodes {
		return store.Peer(router.MaxNodes - node)
	}
	return store.Here
}

// newest returns the link to use, or nil. An older one may have died unnoticed.
func (p *peer) newest() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.links) == 0 {
		return nil
	}
	return p.links[len(p.links)-1]
}

func (p *peer) openStreams() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		n += l.session.NumStreams()
	}
	return n
}

func (p *peer) add(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.links) == 0 {
		p.log.Info("a bridge is up", "clock_ahead", l.ahead)
	} else if len(p.links) >= maxLinks {
		p.links[0].end()
	}
	p.links = append(p.links, l)
	p.relinked.Poke()
	p.theirNews.Poke()
}

func (p *peer) remove(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links = without(p.links, l); len(p.links) == 0 && p.ctx.Err() == nil {
		p.log.Warn("a bridge is down; its mail waits here")
	}
	p.relinked.Poke()
	p.theirNews.Poke()
}
