package files

import (
	"container/list"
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

	// A large body lags once it has taken strideTime to grow by 1/strides of its size.
	strides    = 16
	strideTime = 30 * time.Second
)

// room is what the uploads under way share. When it is full, some give way, as givesWayTo decides.
// It is safe for concurrent use.
type room struct {
	free  func() int64 // bytes on the spools' disk
	clock clockwork.Clock

	mu         sync.Mutex
	byPayer    map[proto.ID]*holding
	files      int
	bytes      int64
	largeBytes int64
	large      list.List // of shares, by the start of their stride, so that laggards give way first
}

// holding counts one payer's large shares, and the files among them.
type holding struct{ shares, files int }

// share is one upload's part of the room. While it is parked, other uploads may take it away and
// delete its spool, so its owner touches neither until resume.
type share struct {
	payer  proto.ID
	isPost bool
	bytes  int64
	isFile bool

	place       *list.Element // nil unless it is large
	holding     *holding      // likewise
	strideStart time.Time
	strideEnd   int64 // the size at which the next stride starts

	parkedSpool string // empty unless it is parked
	eviction    error
}

// givesWayTo returns what s is told if it must make room for other, and else nil. A socket's upload
// that keeps its pace, and is its sender's only one, never does.
func (s *share) givesWayTo(other *share, now time.Time) error {
	switch {
	case s.parkedSpool == "":
		return nil
	case now.Sub(s.strideStart) >= strideTime:
		return ErrTooSlow
	case s.isPost != other.isPost: // a post has proved nothing until it ends
		if s.isPost {
			return ErrSpoolFull
		}
	case s.holding.shares > other.holding.shares:
		return ErrSpoolFull
	}
	return nil
}

// grow extends a share to size bytes. After an error, the share must leave.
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
	r.enterLocked(s)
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

// enterLocked makes a share large.
func (r *room) enterLocked(s *share) {
	if s.place != nil {
		return
	}
	if s.holding = r.byPayer[s.payer]; s.holding == nil {
		s.holding = new(holding)
		r.byPayer[s.payer] = s.holding
	}
	s.holding.shares++
	s.place = r.large.PushBack(s)
	r.largeBytes += s.bytes
}

// makeRoomLocked evicts those that must give way to s, and returns their spools. Bodies that are
// not yet files get only half of the room, so that those that are can finish.
func (r *room) makeRoomLocked(s *share, size, free int64) (spools []string, err error) {
	limit := min(maxSpooled, free/2+r.largeBytes/2)
	if size < proto.MinFile {
		limit /= 2
	}
	becomesFile := size >= proto.MinFile && !s.isFile
	if becomesFile && s.holding.files >= maxFilesPerPayer {
		return nil, ErrTooMany
	}
	for next, now := r.large.Front(), r.clock.Now(); ; {
		lacksBytes := r.largeBytes-s.bytes+size > limit
		switch {
		case !lacksBytes && (!becomesFile || r.files < maxFiles):
			return spools, nil
		case next == nil && lacksBytes:
			return spools, ErrSpoolFull
		case next == nil:
			return spools, ErrBusy
		}
		rival := next.Value.(*share)
		next = next.Next()
		if reason := rival.givesWayTo(s, now); reason != nil && (lacksBytes || rival.isFile) {
			spools, rival.eviction = append(spools, rival.parkedSpool), reason
			r.leaveLocked(rival)
		}
	}
}

func (r *room) growLargeLocked(s *share, size int64) {
	if size >= proto.MinFile && !s.isFile {
		s.isFile = true
		s.holding.files++
		r.files++
	}
	r.largeBytes += size - s.bytes
	r.bytes += size - s.bytes
	s.bytes = size
	if size >= s.strideEnd {
		s.strideStart, s.strideEnd = r.clock.Now(), size+size/strides
		r.large.MoveToBack(s.place)
	}
}

// park says that an upload waits for its sender, with its body so far in the file at spoolPath.
func (r *room) park(s *share, spoolPath string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.parkedSpool = spoolPath
}

// resume takes a share back, or fails once with the reason why it has been evicted.
func (r *room) resume(s *share) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	reason := s.eviction
	s.parkedSpool, s.eviction = "", nil
	return reason
}

func (r *room) leave(s *share) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaveLocked(s)
}

func (r *room) leaveLocked(s *share) {
	if s.isFile {
		s.holding.files--
		r.files--
	}
	if s.place != nil {
		r.large.Remove(s.place)
		r.largeBytes -= s.bytes
		if s.holding.shares--; s.holding.shares == 0 {
			delete(r.byPayer, s.payer)
		}
	}
	r.bytes -= s.bytes
	s.bytes, s.isFile, s.place, s.holding = 0, false, nil, nil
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
