package loop

import (
	"sync"
	"sync/atomic"
)

const pageSize = 1024

type page [pageSize]atomic.Pointer[Conn]

// table finds the sockets of all loops by descriptor, with one cache miss where a map has several.
// It is safe for concurrent use.
type table struct {
	growing sync.Mutex
	pages   atomic.Pointer[[]*page]
}

// size is above every descriptor in the table.
func (t *table) size() int {
	if pages := t.pages.Load(); pages != nil {
		return len(*pages) * pageSize
	}
	return 0
}

func (t *table) slot(fd int) *atomic.Pointer[Conn] {
	return &(*t.pages.Load())[uint(fd)/pageSize][uint(fd)%pageSize]
}

// get returns a descriptor's socket, if l serves it.
func (t *table) get(fd int, l *eventLoop) *Conn {
	if fd < t.size() {
		if c := t.slot(fd).Load(); c != nil && c.loop == l {
			return c
		}
	}
	return nil
}

func (t *table) set(fd int, c *Conn) {
	if fd >= t.size() {
		t.grow(fd)
	}
	t.slot(fd).Store(c)
}

func (t *table) grow(fd int) {
	t.growing.Lock()
	defer t.growing.Unlock()
	var pages []*page
	if old := t.pages.Load(); old != nil {
		pages = *old
	}
	for fd >= len(pages)*pageSize {
		pages = append(pages, new(page))
	}
	t.pages.Store(&pages)
}
