// Package storetest holds the contract tests that every back end of package store must pass.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Open makes an empty store, which ends with the test.
type Open[S store.Mail] = func(t *testing.T, clock clockwork.Clock, maxStorage int64) S

const (
	unlimited = math.MaxInt64
	hour      = 3600
	megabyte  = 1 << 20
)

// ID returns the nth of a series of ids that differ only at their ends.
func ID(n int) proto.ID {
	return proto.ID{0: 1, 28: byte(n >> 24), 29: byte(n >> 16), 30: byte(n >> 8), 31: byte(n)}
}

var alice, bob, carol = ID(-1), ID(-2), ID(-3)

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is a store under test. Its methods fail the test on any error.
type rig[S store.Mail] struct {
	failer
	ctx   context.Context
	store S
	clock *clockwork.FakeClock
	seq   store.Seq
}

func newRig[S store.Mail](t *testing.T, open Open[S], maxStorage int64) *rig[S] {
	// The clock starts at the real time, for servers that expire keys by their own.
	clock := clockwork.NewFakeClockAt(time.Now().Truncate(time.Second))
	return &rig[S]{failer: t, ctx: t.Context(), store: open(t, clock, maxStorage), clock: clock, seq: 1 << 50}
}

// suite maps the names of tests to their code.
type suite[S store.Mail] map[string]func(*rig[S])

func (s suite[S]) run(t *testing.T, open Open[S], maxStorage int64) {
	for name, test := range s {
		t.Run(name, func(t *testing.T) { test(newRig(t, open, maxStorage)) })
	}
}

func (r *rig[S]) now() int64 { return r.clock.Now().Unix() }

func (r *rig[S]) pass(seconds int64) { r.clock.Advance(time.Duration(seconds) * time.Second) }

func (r *rig[S]) must(err error) {
	r.Helper()
	r.is(err, nil)
}

func (r *rig[S]) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// letter returns a new message that is held for an hour.
func (r *rig[S]) letter(from, to proto.ID) store.Letter {
	r.seq++
	envelope := fmt.Appendf(nil, `{\"d\":\"%d\"}`, r.seq)
	return store.Letter{
		Recipient: to, Sender: from, Payer: from, Seq: r.seq, Expires: r.now() + hour,
		ContentType: []byte("text"), Envelope: envelope, Size: int64(len(envelope)) - 4,
	}
}

// sized returns a message that counts as size bytes.
func (r *rig[S]) sized(from, to proto.ID, size int64) store.Letter {
	l := r.letter(from, to)
	l.Size = size
	return l
}

func (r *rig[S]) letters(n int, from, to proto.ID) []store.Letter {
	letters := make([]store.Letter, n)
	for i := range letters {
		letters[i] = r.letter(from, to)
	}
	return letters
}

// offer commits letters and returns their refusals.
func (r *rig[S]) offer(letters []store.Letter, removals ...store.Removal) []error {
	r.Helper()
	refusals, err := r.store.Commit(r.ctx, letters, removals)
	r.must(err)
	equal(r, "number of refusals", len(refusals), len(letters))
	return refusals
}

func (r *rig[S]) put(letters ...store.Letter) {
	r.Helper()
	r.must(errors.Join(r.offer(letters)...))
}

func (r *rig[S]) refused(letter store.Letter, want error) {
	r.Helper()
	r.is(r.offer([]store.Letter{letter})[0], want)
}

func removalsOf(letters ...store.Letter) []store.Removal {
	removals := make([]store.Removal, len(letters))
	for i, l := range letters {
		removals[i] = store.Removal{Recipient: l.Recipient, Seqs: []store.Seq{l.Seq}}
	}
	return removals
}

func (r *rig[S]) remove(letters ...store.Letter) {
	r.Helper()
	r.offer(nil, removalsOf(letters...)...)
}

func (r *rig[S]) fetch(query store.Query) store.Page {
	r.Helper()
	pages, err := r.store.Fetch(r.ctx, []store.Query{query})
	r.must(err)
	equal(r, "number of pages", len(pages), 1)
	equal(r, "Partial", pages[0].Partial, false)
	return pages[0]
}

// holds checks the whole of a short queue.
func (r *rig[S]) holds(recipient proto.ID, want ...store.Letter) store.Page {
	r.Helper()
	page := r.fetch(store.Query{Recipient: recipient, MaxBytes: 64 * megabyte})
	r.same(page.Letters, want...)
	equal(r, "More", page.More, false)
	return page
}

func (r *rig[S]) same(got []store.Letter, want ...store.Letter) {
	r.Helper()
	equal(r, "number of letters", len(got), len(want))
	for i := range got {
		if g, w := normal(got[i]), normal(want[i]); !reflect.DeepEqual(g, w) {
			r.Fatalf("letter %d:\n got %.200v\nwant %.200v", i, g, w)
		}
	}
}

// normal removes what a store need not keep.
func normal(l store.Letter) store.Letter {
	l.Forced = false
	l.ContentType, l.Envelope = append([]byte(nil), l.ContentType...), append([]byte(nil), l.Envelope...)
	return l
}

func (r *rig[S]) notifiable(recipient proto.ID, want bool) {
	r.Helper()
	got, err := r.store.HasNotifiable(r.ctx, recipient)
	r.must(err)
	equal(r, "HasNotifiable", got, want)
}

func padded(l store.Letter, size int) store.Letter {
	l.Envelope = slices.Concat(l.Envelope, bytes.Repeat([]byte("x"), size))
	l.Size += int64(size)
	return l
}
