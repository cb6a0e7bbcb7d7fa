package sqldb

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"wiltkey-relay/store"
)

const (
	// A label is held until so much more mail has come, at the latest. That bounds what is read after
	// a crash. A parcel counts as minHeldWeight or more, which bounds the memory: to about 4 MB.
	heldRound     = 64 << 20
	minHeldWeight = 1 << 10
	// maxHeldInQueue is about a page of labels.
	maxHeldInQueue = 64
)

// heldLabels are those of the latest parcels, which wait for their turn on a rota. They need no log,
// since a label can be made again from its parcel. The nil one, which Postgres has, holds none.
//
// Readers use of and inSector, before their first statement: a label that leaves afterwards is then in
// their snapshot. They may miss what a commit adds meanwhile, and a label's parcel may be gone or in the trash.
// All else is for whoever holds the writer.
type heldLabels struct {
	mu     sync.Mutex // for changing queues, and for readers
	queues [sectors]heldQueues
	rota   *rota // by parcel id; nil while unlabelled has no row

	draft *heldDraft // nil until the open transaction changes something
}

// heldQueues has each queue's labels, by first Seq. Committed slices never change.
type heldQueues map[accountKey][]label

// heldDraft is what a transaction has changed.
type heldDraft struct {
	queues heldQueues
	rota   *rota
	added  int64 // weight, since the last save
}

// of returns a queue's labels as of the last commit.
func (h *heldLabels) of(queue accountKey) []label {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.queues[queue.sector()][queue]
}

// inSector is of, for every queue of a sector.
func (h *heldLabels) inSector(sector uint8) [][]label {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.queues[sector]))
}

// current returns a queue's labels as the open transaction has them.
func (h *heldLabels) current(queue accountKey) []label {
	if h == nil {
		return nil
	}
	if h.draft != nil {
		if labels, changed := h.draft.queues[queue]; changed {
			return labels
		}
	}
	return h.queues[queue.sector()][queue]
}

// surelyEmpty is false while a transaction has changes.
func (h *heldLabels) surelyEmpty() bool {
	return h == nil || h.draft == nil && !slices.ContainsFunc(h.queues[:], func(q heldQueues) bool { return len(q) > 0 })
}

func (h *heldLabels) begin(t tx) *heldDraft {
	if h.draft == nil {
		h.draft = &heldDraft{queues: heldQueues{}}
		if h.rota != nil {
			h.draft.rota = new(*h.rota)
		}
		t.atEnd(h.end)
	}
	return h.draft
}

func (h *heldLabels) end(committed bool) {
	d := h.draft
	if h.draft = nil; !committed {
		return
	}
	h.rota = d.rota
	h.mu.Lock()
	defer h.mu.Unlock()
	for queue, labels := range d.queues {
		switch sector := &h.queues[queue.sector()]; {
		case len(labels) == 0:
			if delete(*sector, queue); len(*sector) == 0 {
				*sector = nil // A map keeps its room.
			}
		case *sector == nil:
			*sector = heldQueues{queue: labels}
		default:
			(*sector)[queue] = labels
		}
	}
}

// edit returns a queue's labels in a slice that no reader has.
func (h *heldLabels) edit(t tx, queue accountKey) []label {
	labels, changed := h.begin(t).queues[queue]
	if !changed {
		committed := h.queues[queue.sector()][queue]
		labels = append(make([]label, 0, len(committed)+1), committed...)
	}
	return labels
}

func withLabel(labels []label, p label) []label {
	at, _ := slices.BinarySearchFunc(labels, p.first, func(p label, first store.Seq) int { return cmp.Compare(p.first, first) })
	return slices.Insert(labels, at, p)
}

// add holds the label of a parcel that is later than any before it.
func (h *heldLabels) add(t tx, queue accountKey, p label) {
	d := h.begin(t)
	if d.rota == nil {
		d.rota = rotaFrom(p.id - 1)
		t.exec(`INSERT INTO unlabelled VALUES ($1)`, p.id-1)
	}
	d.queues[queue] = withLabel(h.edit(t, queue), p)
	d.added += max(p.weight, minHeldWeight)
}

// replace is ledger.relabel, if the parcel's label is held.
func (h *heldLabels) replace(t tx, queue accountKey, kept label) (held bool) {
	at := slices.IndexFunc(h.current(queue), func(p label) bool { return p.id == kept.id })
	if at < 0 {
		return false
	}
	labels := slices.Delete(h.edit(t, queue), at, at+1)
	if kept.weight > 0 {
		labels = withLabel(labels, kept)
	}
	h.draft.queues[queue] = labels
	return true
}

// save writes the labels whose time has come. A transaction that only removes writes none.
func (h *heldLabels) save(t tx, lastParcel int64) {
	if h == nil || h.draft == nil || h.draft.added == 0 {
		return
	}
	d := h.draft
	var due [sectors]bool
	written := d.rota.written()
	for range d.rota.due(d.added, heldRound) {
		due[d.rota.turn(lastParcel)] = true
	}
	d.added = 0
	if h.release(t, func(sector uint8) bool { return due[sector] }); d.rota.written() != written {
		t.exec(`UPDATE unlabelled SET after_parcel = $1`, d.rota.written())
	}
}

// release writes the queues of some sectors, and any that is long. It takes a queue whole, so that no
// reader finds a parcel in the table and misses an earlier one.
func (h *heldLabels) release(t tx, due func(sector uint8) bool) {
	d := h.begin(t)
	var queues []accountKey
	for queue, labels := range d.queues {
		if due(queue.sector()) || len(labels) >= maxHeldInQueue {
			queues = append(queues, queue)
		}
	}
	for sector := range h.queues {
		if due(uint8(sector)) {
			queues = slices.AppendSeq(queues, maps.Keys(h.queues[sector]))
		}
	}
	slices.Sort(queues)
	for _, queue := range queues {
		for _, p := range h.current(queue) {
			p.insert(t, queue)
		}
		d.queues[queue] = nil
	}
}

// releaseLabels leaves no parcel unlabelled.
func (db *DB) releaseLabels(ctx context.Context) error {
	if db.held == nil {
		return nil
	}
	return db.write(ctx, func(t tx) error {
		if d := db.held.begin(t); d.rota != nil {
			db.held.release(t, func(uint8) bool { return true })
			t.exec(`DELETE FROM unlabelled`)
			d.rota = nil
		}
		return nil
	})
}

// recoverLabels holds again what a crash has lost. It writes nothing, so that mail can be fetched from
// a full disk.
func (db *DB) recoverLabels(t tx) error {
	d := db.held.begin(t)
	t.query(`SELECT after_parcel FROM unlabelled`, func(r row) error {
		d.rota = rotaFrom(r.int(0))
		return nil
	})
	if err := t.wait(); err != nil || d.rota == nil {
		return err
	}
	t.query(`SELECT id, first_seq, first_seq, kind, weight, expires, queue, recipient, letters FROM parcels
		WHERE id > $1 AND weight > 0 AND`+notInTrash+`
		AND NOT EXISTS (SELECT 1 FROM labels WHERE queue = parcels.queue AND first_seq = parcels.first_seq AND parcel = parcels.id)`,
		func(r row) error {
			p, queue := labelOf(r), accountKey(r.int(6)) // The columns hold even if no letter can be read.
			var read label
			db.eachLetter(idOf(r, 7), r.bytes(8), read.describe)
			p.last, p.notifiableUntil = max(p.last, read.last), read.notifiableUntil
			d.queues[queue] = withLabel(d.queues[queue], p)
			return nil
		}, d.rota.written())
	return t.wait()
}
