package store

import "errors"

// Why a letter or a file is refused. The texts are shown to the sender.
var (
	ErrShareFull   = errors.New("too much of your mail is waiting for this recipient")
	ErrQueueFull   = errors.New("the recipient's queue is full")
	ErrSenderFull  = errors.New("too much of your mail is waiting")
	ErrStorageFull = errors.New("the relay's storage is full")
	ErrUnavailable = errors.New("the relay's store is unavailable")
)

// Usage is an amount of waiting mail.
type Usage struct{ Messages, Bytes int64 }

// Plus returns the sum of two amounts.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Messages + v.Messages, u.Bytes + v.Bytes} }

func (u Usage) within(limit Usage) bool {
	return u.Messages <= limit.Messages && u.Bytes <= limit.Bytes
}

var (
	maxShare  = Usage{1_000, 64 << 20}
	maxQueue  = Usage{10_000, 128 << 20}
	maxSender = Usage{50_000, 256 << 20}
	// A sender below modest may fill a queue to twice its limit, so that strangers who fill it
	// do not lock friends out.
	modest = Usage{100, 1 << 20}
)

// Waiting is what is already stored, by each measure that limits a new letter.
type Waiting struct {
	Share  Usage // from this sender in this queue
	Queue  Usage
	Sender Usage // of this payer in all queues
	Relay  int64 // bytes of mail, files and stories
}

// And adds what waits elsewhere, which may be nil.
func (w Waiting) And(other *Waiting) Waiting {
	if other == nil {
		return w
	}
	return Waiting{w.Share.Plus(other.Share), w.Queue.Plus(other.Queue), w.Sender.Plus(other.Sender), w.Relay + other.Relay}
}

// Admit decides whether a letter fits. It adds queued bytes to the share and the queue, and stored
// bytes to the sender and the relay; they differ for a body that is shared or is a file.
func (w Waiting) Admit(queued, stored, maxStorage int64) error {
	queueLimit := maxQueue
	if w.Share.Messages < modest.Messages && w.Share.Bytes < modest.Bytes {
		queueLimit = maxQueue.Plus(maxQueue)
	}
	switch {
	case !w.Share.Plus(Usage{1, queued}).within(maxShare):
		return ErrShareFull
	case !w.Queue.Plus(Usage{1, queued}).within(queueLimit):
		return ErrQueueFull
	case !w.Sender.Plus(Usage{1, stored}).within(maxSender):
		return ErrSenderFull
	case w.Relay+stored > maxStorage, NearlyFull(w.Relay, maxStorage) && w.Sender.Bytes >= modest.Bytes:
		return ErrStorageFull
	}
	return nil
}

// NearlyFull tells whether storage has reached the 80% from which files and heavy senders are refused.
func NearlyFull(used, maxStorage int64) bool { return used >= maxStorage/5*4 }
