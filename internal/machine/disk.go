package machine

import (
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sys/unix"
)

// Disk watches the file system of one folder. It is safe for concurrent use.
type Disk struct {
	Dir   string
	Clock clockwork.Clock

	mu      sync.Mutex
	spare   int64
	staleAt time.Time
}

// Spare is how much may still be written with a tenth of the disk left free, at most a second ago.
// It is negative once less is free.
func (d *Disk) Spare() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := d.Clock.Now(); !now.Before(d.staleAt) {
		var disk unix.Statfs_t
		if unix.Statfs(d.Dir, &disk) == nil {
			d.spare = (int64(disk.Bavail) - int64(disk.Blocks/10)) * int64(disk.Bsize) //nolint:unconvert // the types vary by platform
		}
		d.staleAt = now.Add(time.Second)
	}
	return d.spare
}
