package files

import (
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"wiltkey-relay/proto"
)

const (
	maxFilesPerPayer = 8
	maxFiles         = 1024
	// maxSpooled bounds all spools together, as does half of the disk's free space.
	maxSpooled = 4 << 30
	// alwaysSpooled is the size up to which a body always finds room, so that stalled uploads do
	// not stop chat.
	alwaysSpooled = 64 << 10
)

// room is what the uploads under way share. It is safe for concurrent use.
type room struct {
	free func() int64 // bytes on the spools' disk

	mu      sync.Mutex
	byPayer map[proto.ID]int
	files   int
	bytes   int64
}

// share is one upload's part of the room.
type share struct {
	payer  proto.ID
	bytes  int64
	isFile bool
}

// grow extends a share to size bytes. Bodies that are not yet files get only half of the room, so
// that those that are can finish.
func (r *room) grow(s *share, size int64) error {
	free := int64(0)
	if size > alwaysSpooled {
		free = r.free()
	}
	r.mu.Lock()
	defer r.mu.Unlock()

	limit := min(maxSpooled, free/2+r.bytes/2)
	if size < proto.MinFile {
		limit /= 2
	}
	becomesFile := size >= proto.MinFile && !s.isFile
	switch {
	case becomesFile && r.byPayer[s.payer] >= maxFilesPerPayer:
		return ErrTooMany
	case becomesFile && r.files >= maxFiles:
		return ErrBusy
	case size > alwaysSpooled && r.bytes+size-s.bytes > limit:
		return ErrSpoolFull
	case becomesFile:
		s.isFile = true
		r.byPayer[s.payer]++
		r.files++
	}
	r.bytes += size - s.bytes
	s.bytes = size
	return nil
}

func (r *room) leave(s *share) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.isFile {
		r.files--
		if r.byPayer[s.payer]--; r.byPayer[s.payer] == 0 {
			delete(r.byPayer, s.payer)
		}
	}
	r.bytes -= s.bytes
	s.bytes, s.isFile = 0, false
}

func (r *room) usage() (files int, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files, r.bytes
}

// freeSpace leaves a disk that it cannot measure to refuse the writes itself.
func freeSpace(dir string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(fs.Bavail * uint64(fs.Bsize))
}
