package session

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
)

// workers runs jobs in order of arrival on a bounded number of goroutines, which it starts as they
// are needed. Each session has only a few jobs at a time, which bounds the queue. It is safe for
// concurrent use.
type workers struct {
	ctx     context.Context
	running sync.WaitGroup

	mu      sync.Mutex
	arrived sync.Cond
	queue   []func(context.Context)
	spare   int // goroutines that may still be started
	idle    int
	closed  bool
}

func newWorkers(ctx context.Context, limit int) *workers {
	w := &workers{ctx: ctx, spare: limit}
	w.arrived.L = &w.mu
	return w
}

func (w *workers) submit(job func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, job)
	if w.idle > 0 {
		w.idle--
		w.arrived.Signal()
	} else if w.spare > 0 {
		w.spare--
		w.running.Go(w.work)
	}
}

func (w *workers) work() {
	for job := w.next(); job != nil; job = w.next() {
		job(w.ctx)
	}
}

func (w *workers) next() func(context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) == 0 {
		if w.closed {
			return nil
		}
		w.queue = nil
		w.idle++
		w.arrived.Wait()
	}
	job := w.queue[0]
	w.queue[0], w.queue = nil, w.queue[1:]
	return job
}

func (w *workers) queued() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue)
}

// close returns once every job has run.
func (w *workers) close() {
	w.mu.Lock()
	w.closed = true
	w.arrived.Broadcast()
	w.mu.Unlock()
	w.running.Wait()
}

// job is blocking work for a session. It must not touch the session. It returns what is left to do
// on the loop, or nil; that runs even if the socket has closed meanwhile.
type job func(context.Context) (then func())

// background runs a job while the session reads on.
func (s *session) background(pool *workers, work job) {
	pool.submit(func(ctx context.Context) {
		if then := s.protect(ctx, work); then != nil {
			s.conn.Post(then)
		}
	})
}

// await runs a job with the session's input paused.
func (s *session) await(pool *workers, work job) {
	s.pause(working)
	s.hub.working.Add(1)
	s.background(pool, func(ctx context.Context) func() {
		then := s.protect(ctx, work)
		return func() {
			defer s.hub.working.Add(-1)
			s.resume()
			if then != nil {
				then()
			}
			if s.phase == closed && s.hold != working {
				s.release()
			}
		}
	})
}

// protect turns a job's panic into the end of its socket.
func (s *session) protect(ctx context.Context, work job) (then func()) {
	defer func() {
		if cause := recover(); cause != nil {
			s.hub.Log.Error("closed a socket after a panic", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
			then = func() { s.drop(failed) }
		}
	}()
	return work(ctx)
}
