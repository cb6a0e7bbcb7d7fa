package files

import (
	"container/list"
	"errors"
	"math"
	"os"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sys/unix"

	"wiltkey-relay/proto"
)

const (
	maxFilesPerPayer = 8
	maxFiles         = 1024
	// maxSpooled bounds the large bodies together, as does half of the disk's free space.
	maxSpooled = 4 << 30
	// alwaysSpooled is the size past which a body is large. Smaller ones are bounded by the number
	// of connections and compete for nothing, so that chat and files cannot stop each other.
	alwaysSpooled = 64 << 10

	// A large body lags once it has taken strideTime to grow by 1/strides of its size. So to keep
	// the room full, one has to upload about as much as it holds every eight minutes.
	strides    = 16
	strideTime = 30 * time.Second
)

// room is what the uploads under way share. When it is full, those that lag give way, beginning
// with the one that has lagged longest. It is safe for concurrent use.
type room struct {
	free  func() int64 // bytes on the spools' disk
	clock clockwork.Clock

	mu         sync.Mutex
	byPayer    map[proto.ID]int
	files      int
	bytes      int64
	largeBytes int64
	large      list.List // of shares, by the start of their stride
}

// share is one upload's part of the room. While it is parked, other uploads may take it away and
// delete its spool, so its owner touches neither until resume.
type share struct {
	payer  proto.ID
	bytes  int64
	isFile bool

	place       *list.Element // nil unless it is large
	strideStart time.Time
	strideEnd   int64 // the size at which the next stride starts

	parkedSpool string // empty unless it is parked
	evicted     bool
}

// grow extends a share to size bytes.
func (r *room) grow(s *share, size int64) error {
	if size <= alwaysSpooled {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bytes += size - s.bytes
		s.bytes = size
		return nil
	}
	free := r.free()
	r.mu.Lock()
	spools, err := r.makeRoomLocked(s, size, free)
	if err == nil {
		r.growLargeLocked(s, size)
	}
	r.mu.Unlock()
	for _, path := range spools {
		_ = os.Remove(path) // or else its owner does
	}
	return err
}

// makeRoomLocked evicts the laggards that stand in the way of s, and returns their spools. Bodies
// that are not yet files get only half of the room, so that those that are can finish.
func (r *room) makeRoomLocked(s *share, size, free int64) (spools []string, err error) {
	limit := min(maxSpooled, free/2+r.largeBytes/2)
	if size < proto.MinFile {
		limit /= 2
	}
	becomesFile := size >= proto.MinFile && !s.isFile
	if becomesFile && r.byPayer[s.payer] >= maxFilesPerPayer {
		return nil, ErrTooMany
	}
	for next := r.large.Front(); ; {
		switch {
		case r.largeBytes-s.largeBytes()+size > limit:
			err = ErrSpoolFull
		case becomesFile && r.files >= maxFiles:
			err = ErrBusy
		default:
			return spools, nil
		}
		if next == nil || r.clock.Since(next.Value.(*share).strideStart) < strideTime {
			return spools, err
		}
		laggard := next.Value.(*share)
		if next = next.Next(); laggard.parkedSpool != "" && (laggard.isFile || errors.Is(err, ErrSpoolFull)) {
			spools, laggard.evicted = append(spools, laggard.parkedSpool), true
			r.leaveLocked(laggard)
		}
	}
}

func (r *room) growLargeLocked(s *share, size int64) {
	if size >= proto.MinFile && !s.isFile {
		s.isFile = true
		r.byPayer[s.payer]++
		r.files++
	}
	r.largeBytes += size - s.largeBytes()
	r.bytes += size - s.bytes
	s.bytes = size
	if s.place == nil {
		s.place = r.large.PushBack(s)
	}
	if size >= s.strideEnd {
		s.strideStart, s.strideEnd = r.clock.Now(), size+size/strides
		r.large.MoveToBack(s.place)
	}
}

func (s *share) largeBytes() int64 {
	if s.place == nil {
		return 0
	}
	return s.bytes
}

// park says that an upload waits for its sender, with its body so far in the file at spoolPath.
func (r *room) park(s *share, spoolPath string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.parkedSpool = spoolPath
}

// resume takes a share back, or fails once with ErrTooSlow if it has been evicted.
func (r *room) resume(s *share) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.parkedSpool = ""; s.evicted {
		s.evicted = false
		return ErrTooSlow
	}
	return nil
}

func (r *room) leave(s *share) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaveLocked(s)
}

func (r *room) leaveLocked(s *share) {
	if s.isFile {
		r.files--
		if r.byPayer[s.payer]--; r.byPayer[s.payer] == 0 {
			delete(r.byPayer, s.payer)
		}
	}
	r.bytes -= s.bytes
	r.largeBytes -= s.largeBytes()
	if s.place != nil {
		r.large.Remove(s.place)
	}
	s.bytes, s.isFile, s.place = 0, false, nil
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
