package router

// Bell wakes one goroutine, and is the Outbox of one that waits. Pokes that it has not heard yet
// count as one. It is safe for concurrent use.
type Bell chan struct{}

// NewBell returns a bell that has not been poked.
func NewBell() Bell { return make(Bell, 1) }

// Poke never blocks.
func (b Bell) Poke() {
	select {
	case b <- struct{}{}:
	default:
	}
}
