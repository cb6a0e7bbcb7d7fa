package sqldb

import (
	"errors"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// logFile gathers the writes to the write-ahead log, of which SQLite makes two for each page. With
// synchronous=full it syncs a transaction before it shows it to anyone, so no reader misses them.
// It belongs to one connection.
type logFile struct {
	vfs.File
	pending []byte
	offset  int64 // of pending
}

const maxPendingLog = 128 << 10

// dropLogOnRollback keeps the pages of a failed transaction from being written late, when another
// process may be using their place.
func dropLogOnRollback(c *sqliteConn) (*logFile, error) {
	file, err := c.FileControl("main", sqlite3.FCNTL_JOURNAL_POINTER)
	log, ok := file.(*logFile)
	if !ok {
		return nil, errors.Join(err, errors.New("it cannot have a write-ahead log on this file system"))
	}
	c.RollbackHook(func() { log.pending = log.pending[:0] })
	return log, nil
}

func (f *logFile) WriteAt(data []byte, offset int64) (int, error) {
	if offset != f.offset+int64(len(f.pending)) || len(f.pending)+len(data) > maxPendingLog {
		if err := f.flush(); err != nil {
			return 0, err
		}
		f.offset = offset
	}
	f.pending = append(f.pending, data...)
	return len(data), nil
}

func (f *logFile) flush() error {
	if len(f.pending) == 0 {
		return nil
	}
	_, err := f.File.WriteAt(f.pending, f.offset)
	if err == nil {
		f.pending = f.pending[:0]
	}
	return err
}

func (f *logFile) ReadAt(data []byte, offset int64) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.ReadAt(data, offset)
}

func (f *logFile) Size() (int64, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.File.Size()
}

func (f *logFile) Sync(flags vfs.SyncFlag) error {
	if err := f.flush(); err != nil {
		return err
	}
	return f.File.Sync(flags)
}

func (f *logFile) Truncate(size int64) error {
	if err := f.flush(); err != nil {
		return err
	}
	f.offset = min(f.offset, size)
	return f.File.Truncate(size)
}
