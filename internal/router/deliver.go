package router

import (
	"encoding/binary"
	"slices"
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
	"wiltkey-relay/store"
)

const (
	// Mail is followed by a ping in its own write if the last is pingEvery old or pingBytes back,
	// and otherwise by one of its own within pingEvery.
	pingEvery = 250 * time.Millisecond
	pingBytes = 64 << 10
	// overdueAfter leaves time for the commit, so that unconfirmed mail is stored within 5 s.
	overdueAfter = 4750 * time.Millisecond
)

// pings numbers a socket's pings from 1. A pong confirms all mail in front of its ping.
type pings struct {
	sent, answered uint32
	quietUntil     time.Duration // before this, a ping does not ride along with mail
}

// Moment is the time and the state of a socket, as its loop has them.
type Moment struct {
	Monotonic time.Duration
	Wall      time.Time
	// Uploading tells that the phone is in mid-message, so that its pongs are late for a good reason.
	Uploading bool
	// Clogged tells that earlier output is still waiting, so that a typing status would come too late.
	Clogged bool
}

// News is what Fill has to tell beside its output.
type News struct {
	// Due is when Fill should be called again if nothing pokes the outbox, or 0.
	Due time.Duration
	// Queued counts the messages in the output that came from the store.
	Queued int
	// Inline tells that all small mail has gone out, and an inline file may be waiting.
	Inline bool
	// Evicted tells that the socket must close.
	Evicted bool
}

func (n *News) dueBy(at time.Duration) {
	if at != 0 && (n.Due == 0 || at < n.Due) {
		n.Due = at
	}
}

// Fill appends the socket's next frames, which the caller must write, and stores what is overdue.
func (s *Socket) Fill(out []byte, now Moment) ([]byte, News) {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()

	var news News
	if s.window != nil && !s.fetching {
		out = s.writeLocked(out, now, &news)
	}
	if w := s.window; w != nil {
		urgent := s.user.behind || s.occupied || !s.servesLocked()
		if w.unpinged > 0 && (urgent || w.pingBy != 0 && now.Monotonic >= w.pingBy) {
			out = s.pingLocked(out, now.Monotonic)
		}
		news.dueBy(s.storeOverdueLocked(now.Monotonic))
		news.dueBy(s.checkSilenceLocked(now.Monotonic, now.Uploading))
		if w.unpinged > 0 {
			if w.pingBy == 0 {
				w.pingBy = now.Monotonic + pingEvery - loop.Tick
			}
			news.dueBy(w.pingBy)
		}
	}
	news.Evicted = s.evicted
	news.Inline, s.inline = s.inline, false
	return out, news
}

func (s *Socket) writeLocked(out []byte, now Moment, news *News) []byte {
	w, counts := s.window, &s.user.shard.counts
	if w.written == len(w.items) {
		return out
	}
	wall := now.Wall.UnixMicro()
	kept := w.written
	var taken writtenRun
	for i := w.written; i < len(w.items); i++ {
		it := &w.items[i]
		if it.state != fleeting || !now.Clogged {
			out = append(out, it.post.frame...)
		}
		switch it.state {
		case fleeting:
			w.forget(it)
			continue
		case unsettled:
			it.state = live
			counts.deliveredLive(wall - it.post.accepted)
			taken.add(it.post.from)
		case offer: // noted only now, since what is not written may yet be cut from the window
			at, _ := slices.BinarySearch(s.offered, it.seq)
			s.offered = slices.Insert(s.offered, at, it.seq)
			fallthrough
		default:
			w.takePost(it).Release()
			counts.queued++
			news.Queued++
		}
		it.writtenAt, it.ping = now.Monotonic, s.sent+1
		if kept < i {
			w.items[kept] = *it
		}
		kept++
		if w.unpinged += int(it.weight); w.unpinged >= pingBytes {
			out = s.pingLocked(out, now.Monotonic)
		}
	}
	taken.report()
	w.truncate(kept)
	w.written = kept
	if w.unpinged > 0 && now.Monotonic >= s.quietUntil {
		out = s.pingLocked(out, now.Monotonic)
	}
	s.tidyLocked()
	if s.window == nil {
		s.catchUpLocked()
	}
	return out
}

// storeOverdueLocked returns when the next item will be overdue, or 0.
func (s *Socket) storeOverdueLocked(now time.Duration) time.Duration {
	w := s.window
	for ; w.secured < w.written; w.secured++ {
		it := &w.items[w.secured]
		if it.state != live {
			continue
		}
		if due := it.writtenAt + overdueAfter; now < due {
			return due
		}
		s.storeLocked(it)
		s.chargeLocked()
	}
	return 0
}

// AppendPing appends a ping, whose number Answered can be asked about.
func (s *Socket) AppendPing(out []byte, now time.Duration) ([]byte, uint32) {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	out = s.pingLocked(out, now)
	return out, s.sent
}

func (s *Socket) pingLocked(out []byte, now time.Duration) []byte {
	s.sent++
	s.quietUntil = now + pingEvery
	if w := s.window; w != nil {
		w.unpinged, w.pingBy = 0, 0
	}
	var number [4]byte
	binary.BigEndian.PutUint32(number[:], s.sent)
	return frame.AppendPing(out, number[:])
}

// Answered tells whether the ping of this number, or a later one, has had its pong.
func (s *Socket) Answered(ping uint32) bool {
	s.user.shard.mu.Lock()
	defer s.user.shard.mu.Unlock()
	return !after(ping, s.answered)
}

// after compares ping numbers, which wrap.
func after(a, b uint32) bool { return int32(a-b) > 0 }

// Confirm takes a pong's payload, and tells whether the relay had asked for that pong.
func (s *Socket) Confirm(payload []byte) bool {
	if len(payload) != 4 {
		return false
	}
	ping := binary.BigEndian.Uint32(payload)
	shard := s.user.shard
	r := shard.router
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if !after(ping, s.answered) || after(ping, s.sent) {
		return false
	}
	s.answered, s.silent = ping, false
	w := s.window
	if w == nil {
		return true
	}
	var removed []store.Seq
	n := 0
	for ; n < w.written && !after(w.items[n].ping, ping); n++ {
		it := &w.items[n]
		switch it.state {
		case stored:
			if removed == nil {
				removed = make([]store.Seq, 0, w.written-n)
			}
			removed = append(removed, it.seq)
		case live:
			if r.opts.Remote != nil { // else no one is waiting to hear, and looking is a cache miss
				it.post.conclude(nil, true)
			}
		}
		if r.opts.Remote != nil && (it.state == stored || it.state == live && int64(it.seq)%MaxNodes != r.nodeNumber.Load()) {
			shard.confirmed.add(&s.user.id, it.seq)
		}
		w.forget(it)
	}
	if removed != nil {
		shard.lane.remove(s.user.id, removed)
	}
	w.dropFront(n)
	s.tidyLocked()
	if s.window == nil {
		s.catchUpLocked()
	}
	return true
}
