package bridge

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"wiltkey-relay/internal/bridge/wire"
)

const (
	// keepAlive is well below the minute after which proxies drop a quiet connection. A link whose
	// ping is not answered within deadAfter is closed.
	keepAlive = 15 * time.Second
	deadAfter = 30 * time.Second
	// maxStreams is how many of a peer's streams are served at once, over all its links. Others are
	// closed, which frees what they hold only once the peer closes them too. So a link ends when it
	// takes the peer's streams of both directions past maxOpen.
	maxStreams = 256
	maxOpen    = 3 * maxStreams
	// streamWindow is what one stream may have in flight.
	streamWindow = 1 << 20
	// callTime bounds a stream that is one question and its answer.
	callTime = time.Minute
)

// link is one proven connection to a peer. It is safe for concurrent use.
type link struct {
	session *yamux.Session
	// ahead is how far the peer's clock is ahead of this relay's.
	ahead time.Duration
	ctx   context.Context
	end   context.CancelFunc
}

// serve answers the streams of a link, until it ends.
func (p *peer) serve(conn net.Conn, ahead time.Duration, dialled bool) {
	_ = conn.SetDeadline(time.Time{})
	begin := yamux.Server
	if dialled {
		begin = yamux.Client
	}
	session, _ := begin(abrupt{conn}, &yamux.Config{ // it fails only for a bad configuration
		AcceptBacklog: maxStreams, MaxStreamWindowSize: streamWindow, LogOutput: io.Discard,
		EnableKeepAlive: true, KeepAliveInterval: keepAlive, ConnectionWriteTimeout: deadAfter,
		StreamOpenTimeout: callTime, StreamCloseTimeout: callTime,
	})
	l := &link{session: session, ahead: ahead}
	l.ctx, l.end = context.WithCancel(p.ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer l.end()
	serving.Go(func() {
		p.awaitClockStep(l.ctx)
		_ = session.Close()
	})
	p.add(l)
	defer p.remove(l)

	for {
		stream, err := session.Accept()
		if err != nil || p.openStreams() > maxOpen {
			return
		}
		select {
		case p.places <- struct{}{}:
			serving.Go(func() {
				p.answer(l, stream)
				_ = stream.Close()
				<-p.places
			})
		default:
			_ = stream.Close()
		}
	}
}

// abrupt closes without TLS's farewell, for which a dead connection would be waited on. A sidecar's
// connection must be idle when it is closed, so that is left to whoever opened it.
type abrupt struct{ net.Conn }

func (a abrupt) Close() error { return a.SetDeadline(time.Unix(1, 0)) }

// answer serves one stream. One that fails is closed, and its opener tries again.
func (p *peer) answer(l *link, stream net.Conn) {
	_ = stream.SetDeadline(time.Now().Add(callTime))
	var opening wire.Opening
	if wire.Read(stream, &opening) != nil {
		return
	}
	switch opening.Purpose {
	case wire.ForMail:
		_ = p.takeMail(l, stream)
	case wire.ForFile:
		_ = p.takeFile(l, stream)
	case wire.ForClaims:
		_ = p.showClaims(l, stream)
	case wire.ForNews:
		p.theirNews.Poke()
	case wire.ForHandover:
		_ = p.handOver(l, stream)
	case wire.ForTyping:
		_ = p.takeStatuses(l, stream)
	}
}

// call opens a stream for talk, whose reads and writes fail once ctx has ended.
func (l *link) call(ctx context.Context, purpose wire.Purpose, talk func(stream net.Conn) error) error {
	stream, err := l.session.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { interrupt(stream) })()
	if err := wire.Write(stream, &wire.Opening{Purpose: purpose}); err != nil {
		return err
	}
	return talk(stream)
}

// ask is call within callTime.
func (l *link) ask(ctx context.Context, purpose wire.Purpose, talk func(stream net.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	return l.call(ctx, purpose, talk)
}

func interrupt(stream net.Conn) { _ = stream.SetDeadline(time.Unix(1, 0)) }

func exchange(conn net.Conn, request, reply wire.Message) error {
	if err := wire.Write(conn, request); err != nil {
		return err
	}
	return wire.Read(conn, reply)
}
