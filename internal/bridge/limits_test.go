package bridge

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/store/servicetest"
)

// linkTo has the peer serve a link, and returns its other end.
func linkTo(t *testing.T, p *peer) *link {
	near, far := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		defer far.Close()
		p.serve(far, 0, false)
	}()
	settings := yamux.DefaultConfig()
	settings.LogOutput = io.Discard
	session, err := yamux.Client(near, settings)
	filestest.Must(t, err)
	t.Cleanup(func() {
		_ = session.Close()
		<-served
	})
	return &link{session: session}
}

func withFiles(t *testing.T, allowance int64) (first, second *peer, rig *filestest.Rig) {
	rig = filestest.New(t)
	b := New(Options{
		Peers: []config.Peer{{Key: []byte{1}}, {Key: []byte{2}}}, DB: rig.DB, Mail: rig.DB, FileAllowance: allowance, Clock: rig.Time, Log: quiet,
	})
	b.router, b.files = rig.Router, rig.Files
	return b.peers[0], b.peers[1], rig
}

func TestFilesOfEachPeerAreLimited(t *testing.T) {
	const size = 1000
	greedy, modest, rig := withFiles(t, 2*size)
	// A copy that is taken stays reserved until its stream is closed.
	copyOver := func(l *link) (stream net.Conn, taken bool) {
		stream, err := l.session.Open()
		filestest.Must(t, errors.Join(err, wire.Write(stream, &wire.Opening{Purpose: wire.ForFile})))
		filestest.Must(t, exchange(stream, &wire.Number{Value: size}, &wire.Signal{}))
		_, err = stream.Write(make([]byte, size))
		filestest.Must(t, err)
		return stream, wire.Read(stream, new(wire.Body)) == nil
	}
	l := linkTo(t, greedy)
	first, _ := copyOver(l)
	if _, taken := copyOver(l); !taken {
		t.Fatal("a file within the allowance was refused")
	}
	if _, taken := copyOver(l); taken || rig.Count(rig.BlobDir) != 2 {
		t.Fatal("a file past the allowance was stored")
	}
	if _, taken := copyOver(linkTo(t, modest)); !taken {
		t.Fatal("one peer has used up another's allowance")
	}
	filestest.Must(t, first.Close())
	servicetest.Eventually(t, "there is room again", func() bool {
		_, taken := copyOver(l)
		return taken
	})
}

func TestStreamsAreLimitedOverAllLinksOfAPeer(t *testing.T) {
	p, _, _ := withFiles(t, 0)
	first, second := linkTo(t, p), linkTo(t, p)
	open := func(l *link, n int) (last net.Conn) {
		for range n {
			stream, err := l.session.Open()
			filestest.Must(t, err)
			last = stream
		}
		return last
	}
	open(first, maxStreams)
	servicetest.Eventually(t, "all places are taken", func() bool { return len(p.places) == maxStreams })
	if _, err := open(second, maxOpen-maxStreams).Read(make([]byte, 1)); !errors.Is(err, io.EOF) || second.session.IsClosed() {
		t.Fatalf("a stream without a place: %v", err)
	}
	_, _ = second.session.Open() // the link may end before this returns
	servicetest.Eventually(t, "the link with one stream too many ends", second.session.IsClosed)
	if first.session.IsClosed() {
		t.Fatal("the other link has ended too")
	}
}

// Opening a stream heeds no deadline, and waits for as long as the link takes no bytes.
func TestCloggedLinkDoesNotHoldUpAHandover(t *testing.T) {
	p, _, _ := withFiles(t, 0)
	near, far := net.Pipe()
	defer far.Close()
	settings := yamux.DefaultConfig()
	settings.LogOutput, settings.ConnectionWriteTimeout = io.Discard, time.Hour
	session, err := yamux.Client(near, settings)
	filestest.Must(t, err)
	defer session.Close()
	p.add(&link{session: session})
	var givenUp atomic.Bool
	go func() { givenUp.Store(!p.askHandover(t.Context(), nil)) }()
	servicetest.Eventually(t, "the handover is given up", givenUp.Load)
}
