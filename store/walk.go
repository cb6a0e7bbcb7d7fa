package store

import "context"

// Walker is a tier whose mail the operator can go through.
type Walker interface {
	Mail
	// Walk shows every letter that waits throughout the call, once, a small slice at a time. It holds
	// no lock meanwhile, so visit may commit. A letter with a shared Body may lack its Envelope.
	Walk(ctx context.Context, visit func([]Letter) error) error
}
