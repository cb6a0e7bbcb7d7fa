package loop

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Budget counts the memory that all sockets together hold beyond their fixed cost. It refuses
// nothing itself: its users look at Spent, and then spill or wait. It is safe for concurrent use.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// Allowance is the size up to which a socket's buffers count as its fixed cost, so that small
// messages pass however much of the budget others hold.
const Allowance = 4 << 10

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Charge counts n bytes, or gives them back if n is negative.
func (b *Budget) Charge(n int) { b.used.Add(int64(n)) }

// Used is the number of bytes charged.
func (b *Budget) Used() int64 { return b.used.Load() }

// Spent tells whether the limit has been reached.
func (b *Budget) Spent() bool { return b.used.Load() >= b.limit }

// Overdrawn tells whether spilling and waiting have not been enough, so that it is time to refuse.
func (b *Budget) Overdrawn() bool { return b.used.Load() >= 2*b.limit }

// Buffer is borrowed memory, with one owner at a time. A nil Buffer is empty.
type Buffer struct {
	Bytes []byte
	whole []byte
}

// Len is the length of the contents.
func (b *Buffer) Len() int {
	if b == nil {
		return 0
	}
	return len(b.Bytes)
}

// minBuffer is the capacity of size class 0. Each class doubles the one before.
const minBuffer = 512

// SizeClasses is enough size classes for the longest message that is held whole.
const SizeClasses = 16

// SizeClass returns the smallest class that holds n bytes, and its capacity.
func SizeClass(n int) (class, capacity int) {
	class = bits.Len(uint(max(n-1, 0)) / minBuffer)
	return class, minBuffer << class
}

var bufferPools [SizeClasses]sync.Pool

// Borrow returns an empty buffer with room for n bytes.
func (b *Budget) Borrow(n int) *Buffer {
	class, capacity := SizeClass(n)
	buf, _ := bufferPools[class].Get().(*Buffer)
	if buf == nil {
		buf = &Buffer{whole: make([]byte, capacity)}
	}
	if capacity > Allowance {
		b.Charge(capacity)
	}
	buf.Bytes = buf.whole[:0]
	return buf
}

// Append adds p to buf, and returns the buffer that now holds both.
func (b *Budget) Append(buf *Buffer, p []byte) *Buffer {
	if buf == nil {
		buf = b.Borrow(len(p))
	} else if len(p) > cap(buf.Bytes)-len(buf.Bytes) {
		larger := b.Borrow(len(buf.Bytes) + len(p))
		larger.Bytes = append(larger.Bytes, buf.Bytes...)
		b.Return(buf)
		buf = larger
	}
	buf.Bytes = append(buf.Bytes, p...)
	return buf
}

// Return gives a buffer back.
func (b *Budget) Return(buf *Buffer) {
	if buf != nil {
		class, capacity := SizeClass(len(buf.whole))
		if capacity > Allowance {
			b.Charge(-capacity)
		}
		bufferPools[class].Put(buf)
	}
}
