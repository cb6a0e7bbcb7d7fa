package router

import (
	"sync"
	"time"

	"wiltkey-relay/loop"
	"wiltkey-relay/store"
)

const (
	// maxWindow is how much mail a socket may have unconfirmed, unless it is a single message.
	maxWindow = 256 << 10
	// allowance is how much of it is outside the budget, so that chat goes on when that is spent.
	allowance = loop.Allowance
)

// state tells what the router still owes an item.
type state uint8

const (
	unsettled state = iota // its sender is waiting for it to take effect
	live                   // written, and kept nowhere but here
	stored                 // in the store too, from where its confirmation removes it
	offer                  // a file offer, whose claim outlasts its confirmation
	fleeting               // a typing status, forgotten once written
)

// item is one frame for one recipient. With no more than four fields, it is passed in registers.
type item struct {
	post   *Post // nil once it is both written and stored
	seq    store.Seq
	weight int32
	state  state
}

// slot is an item in a window.
type slot struct {
	item
	writtenAt time.Duration
	ping      uint32 // the number of the ping that follows it
}

// window is a socket's unconfirmed mail, oldest first. An idle socket has none.
type window struct {
	items    []slot
	written  int // items before this index have been written
	secured  int // items before this index are not live
	bytes    int // the weight of items
	held     int // the weight of those that have a post
	charged  int // to the budget
	unpinged int // bytes written since the last ping
	pingBy   time.Duration
}

var windowPool = sync.Pool{New: func() any { return new(window) }}

func (w *window) push(it item) {
	w.items = append(w.items, slot{})
	w.items[len(w.items)-1].item = it
	w.bytes += int(it.weight)
	w.held += int(it.weight)
}

// takePost moves an item's reference to its post to the caller.
func (w *window) takePost(it *slot) *Post {
	p := it.post
	if p != nil {
		it.post = nil
		w.held -= int(it.weight)
	}
	return p
}

// forget accounts for an item that the caller is about to cut out of items.
func (w *window) forget(it *slot) {
	if p := w.takePost(it); p != nil {
		p.Release()
	}
	w.bytes -= int(it.weight)
}

// truncate keeps the first n items.
func (w *window) truncate(n int) {
	clear(w.items[n:])
	w.items = w.items[:n]
}

// dropFront cuts out the first n items, which are written and forgotten.
func (w *window) dropFront(n int) {
	w.truncate(copy(w.items, w.items[n:]))
	w.written -= n
	w.secured = max(w.secured-n, 0)
}
