package bridge

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// Of the files that wait to be copied to one peer, so many are under way.
	maxUploads    = 128
	uploadsAtOnce = 3

	defaultFileAllowance = 16 << 30
	// claimTime is how long a copy is kept for the letters that will claim it.
	claimTime = 10 * time.Minute
)

// uploads is the files on their way to a peer. It belongs to a forwarder.
type uploads struct {
	byBody  map[store.BodyID]*upload
	turns   chan struct{}
	running sync.WaitGroup
}

// upload is one file, for all the letters that wait for it.
type upload struct {
	// outcome is written once, and then outlasts the goroutine that copies.
	outcome chan error
	// release lets the peer delete a copy that has no claim.
	release context.CancelFunc
	copied  bool
	letters []wire.Entry
}

// upload has a letter's queue read again once its file is at the peer.
func (f *forwarder) upload(ctx context.Context, letter *store.Letter) {
	all := &f.uploads
	if all.byBody == nil {
		all.byBody, all.turns = map[store.BodyID]*upload{}, make(chan struct{}, uploadsAtOnce)
	}
	u := all.byBody[letter.Body]
	if u != nil && u.copied || u == nil && len(all.byBody) >= maxUploads {
		f.asideOf(letter.Recipient).retry(f.opts.Clock.Now())
		return
	}
	if u == nil {
		u = &upload{outcome: make(chan error, 1)}
		ctx, u.release = context.WithCancel(ctx)
		all.byBody[letter.Body] = u
		body, size := letter.Body, letter.Size
		all.running.Go(func() {
			all.turns <- struct{}{}
			var once sync.Once
			report := func(err error) {
				once.Do(func() {
					<-all.turns
					u.outcome <- err
					f.backlog.news.Poke()
				})
			}
			report(f.copyFile(ctx, body, size, func() { report(nil) }))
		})
	}
	if entry := (wire.Entry{Recipient: letter.Recipient, Sent: letter.Seq}); !slices.Contains(u.letters, entry) {
		u.letters = append(u.letters, entry)
	}
}

// copyFile calls copied when the peer has the file, and then keeps it reserved there until ctx ends.
func (f *forwarder) copyFile(ctx context.Context, body store.BodyID, size int64, copied func()) error {
	return f.link.call(ctx, wire.ForFile, func(stream net.Conn) error {
		if err := exchange(stream, &wire.Number{Value: size}, &wire.Signal{}); err != nil {
			return err
		}
		content, err := f.files.OpenBody(ctx, body, size)
		if err != nil {
			return err
		}
		_, err = io.CopyN(stream, content, size)
		if _ = content.Close(); err != nil {
			return err
		}
		var name wire.Body
		if err := wire.Read(stream, &name); err != nil {
			return err
		}
		f.copies.Add(body, name.ID)
		f.filesOut.Add(1)
		copied()
		<-ctx.Done()
		return nil
	})
}

// needs tells whether a letter has yet to claim a copy. One that the peer has put off counts while
// half the places are free for other files, or its file would be copied again for each offer.
func (f *forwarder) needs(body store.BodyID, u *upload) bool {
	spare := len(f.uploads.byBody) <= maxUploads/2 && f.copies.Contains(body)
	return slices.ContainsFunc(u.letters, func(e wire.Entry) bool {
		aside := f.aside[e.Recipient]
		return f.backlog.has(e.Recipient) || spare && aside != nil && aside.skips(e.Sent)
	})
}

// collectUploads reopens the queues whose files have arrived, and releases the copies that are not needed.
func (f *forwarder) collectUploads(now time.Time) {
	for body, u := range f.uploads.byBody {
		if u.copied {
			if !f.needs(body, u) {
				u.release()
				delete(f.uploads.byBody, body)
			}
			continue
		}
		if len(u.outcome) == 0 {
			continue
		}
		err := <-u.outcome
		if u.copied = err == nil; !u.copied {
			u.release()
			delete(f.uploads.byBody, body)
		}
		// A file that is gone must not hold up what its sender has written since.
		if errors.Is(err, store.ErrNotFound) && f.discard(f.ctx, u.letters) == nil {
			err = nil
		}
		for _, e := range u.letters {
			if aside := f.asideOf(e.Recipient); err != nil {
				aside.retry(now)
			} else {
				aside.reopen()
				f.backlog.add(e.Recipient)
			}
		}
	}
}

// takeFile stores a body, which the peer's letters then claim by the name that it is given here.
func (p *peer) takeFile(l *link, stream net.Conn) error {
	var size wire.Number
	if err := wire.Read(stream, &size); err != nil {
		return err
	}
	if size.Value > proto.MaxFile {
		return wire.ErrMalformed
	}
	open := func() io.Reader {
		_ = wire.Write(stream, &wire.Signal{}) // or else reading fails too
		return patient{stream}
	}
	return p.files.Receive(l.ctx, p.payer(0), size.Value, p.opts.FileAllowance, open, func(body store.BodyID) error {
		p.filesIn.Add(1)
		_ = stream.SetDeadline(time.Now().Add(claimTime))
		err := wire.Write(stream, &wire.Body{ID: body})
		_ = wire.Read(stream, &wire.Signal{}) // until the peer closes the stream
		return err
	})
}

// patient reads for as long as there is progress.
type patient struct{ stream net.Conn }

func (p patient) Read(data []byte) (int, error) {
	_ = p.stream.SetDeadline(time.Now().Add(callTime))
	return p.stream.Read(data)
}
