package files

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"wiltkey-relay/loop"
)

const spoolSuffix = ".spool"

func prepareSpoolDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), spoolSuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func (f *Files) newSpoolPath() string {
	return filepath.Join(f.opts.SpoolDir, strconv.FormatUint(f.lastSpool.Add(1), 10)+spoolSuffix)
}

// maxHeld is the longest body that stays off the disk.
const maxHeld = loop.Allowance / 2

// spool is a decoded body on its way in: in memory while it is tiny, and then in a file. It serves
// one goroutine at a time.
type spool struct {
	files *Files
	size  int64
	held  []byte
	path  string   // empty while the body is held
	file  *os.File // from a write until rest
}

func (s *spool) write(p []byte) error {
	s.size += int64(len(p))
	if s.path == "" && s.size <= maxHeld {
		s.held = append(s.held, p...)
		return nil
	}
	err := s.spill()
	if err == nil {
		_, err = s.file.Write(p)
	}
	return err
}

// spill opens the file, and moves what is held into it.
func (s *spool) spill() (err error) {
	if s.file != nil {
		return nil
	}
	// O_NONBLOCK means nothing to a disk, and spares os.OpenFile four calls of fcntl.
	flags := os.O_WRONLY | os.O_APPEND | syscall.O_NONBLOCK
	if s.path == "" {
		s.path, flags = s.files.newSpoolPath(), flags|os.O_CREATE|os.O_EXCL
	}
	if s.file, err = os.OpenFile(s.path, flags, 0o600); err == nil && s.held != nil {
		_, err = s.file.Write(s.held)
		s.held = nil
	}
	return err
}

// rest gives up the descriptor, of which a stalled upload must hold none.
func (s *spool) rest() error {
	file := s.file
	if file == nil {
		return nil
	}
	s.file = nil
	return file.Close()
}

func (s *spool) open() (io.ReadCloser, error) {
	if s.path == "" {
		return io.NopCloser(bytes.NewReader(s.held)), nil
	}
	return os.Open(s.path)
}

// replay passes the body so far to each, in pieces.
func (s *spool) replay(each func(piece []byte)) error {
	body, err := s.open()
	if err != nil {
		return err
	}
	defer body.Close()
	return readPieces(body, s.size, each)
}

func (s *spool) discard() {
	_ = s.rest()
	if s.path != "" {
		_ = os.Remove(s.path) // it is gone already if it has become a body
	}
	s.size, s.held, s.path = 0, nil, ""
}
