package relay

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// partingTime is how long sockets get to confirm their mail and close at shutdown.
	partingTime = time.Second
	// storingTime is how long a store that is slow or down gets to take what has been accepted.
	storingTime = 20 * time.Second
)

func (r *Relay) onStop(closer func() error) { r.closers = append(r.closers, closer) }

func (r *Relay) onStopDo(closer func()) {
	r.onStop(func() error { closer(); return nil })
}

// Stop closes the sockets with 1001, stores all unconfirmed mail, and closes the stores. It fails if
// mail was lost.
func (r *Relay) Stop() error { return r.stop() }

func (r *Relay) takeDown() error {
	r.cancel()
	if r.server != nil {
		r.shed()
		r.closeSockets()
	}
	r.background.Wait()
	var errs []error
	for _, closer := range slices.Backward(r.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func (r *Relay) closeSockets() {
	parting, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	r.background.Go(func() { _ = r.sidecar.Shutdown(parting) })
	r.server.Drain(parting)

	// A file that has arrived whole is stored, since its sender will not send it again. The second
	// look is for a session that was between two workers.
	storing, cancel := context.WithTimeout(context.Background(), storingTime)
	defer cancel()
	for calm := 0; calm < 2 && storing.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if calm++; r.hub.Working() {
			calm = 0
		}
	}
	r.server.Stop()
	r.hub.Close(storing)
}
