// Package blob keeps file bodies on local disk or in an S3 bucket.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"wiltkey-relay/store"
)

// The suffixes tell our files from whatever else is in the folder.
const (
	bodySuffix = ".body"
	partSuffix = ".part" // a copy from another file system that is not complete
)

// Disk is store.Blobs in one folder. It is safe for concurrent use.
type Disk struct{ dir string }

// NewDisk creates the folder if it is missing.
func NewDisk(dir string) (*Disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return &Disk{dir}, nil
}

func (d *Disk) path(body store.BodyID) string { return filepath.Join(d.dir, body.String()+bodySuffix) }

// Put moves the file into the folder, or copies it if it is on another file system.
func (d *Disk) Put(_ context.Context, body store.BodyID, path string) error {
	err := move(path, d.path(body))
	if errors.Is(err, syscall.EXDEV) {
		err = copyFile(path, d.path(body))
	}
	if err == nil {
		err = syncPath(d.dir)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return store.ErrStorageFull
	}
	return err
}

func move(from, to string) error {
	if err := os.Chmod(from, 0o600); err != nil {
		return err
	}
	if err := syncPath(from); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	part, err := os.OpenFile(to+partSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(part.Name())
	_, err = io.Copy(part, source)
	if err := errors.Join(err, part.Close()); err != nil {
		return err
	}
	return move(part.Name(), to)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// Open returns the body's *os.File, placed at offset.
func (d *Disk) Open(_ context.Context, body store.BodyID, offset, _ int64) (io.ReadCloser, error) {
	file, err := os.Open(d.path(body))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, store.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Delete removes a body, and any part of it that a crash left.
func (d *Disk) Delete(_ context.Context, body store.BodyID) error {
	return errors.Join(os.RemoveAll(d.path(body)+partSuffix), os.RemoveAll(d.path(body)))
}

// List yields every body, complete or not, in bounded memory. An error ends it.
func (d *Disk) List(ctx context.Context) iter.Seq2[store.Blob, error] {
	return func(yield func(store.Blob, error) bool) {
		if err := d.list(ctx, yield); err != nil {
			yield(store.Blob{}, fmt.Errorf("listing file bodies: %w", err))
		}
	}
}

func (d *Disk) list(ctx context.Context, yield func(store.Blob, error) bool) error {
	dir, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		files, err := dir.Readdir(256) // skips files that are deleted meanwhile
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, file := range files {
			name, suffixed := strings.CutSuffix(strings.TrimSuffix(file.Name(), partSuffix), bodySuffix)
			if body, ok := parseBody(name); ok && suffixed && !yield(store.Blob{Body: body, Written: file.ModTime()}, nil) {
				return nil
			}
		}
	}
	return ctx.Err()
}

// parseBody accepts only the spelling that this package writes.
func parseBody(name string) (store.BodyID, bool) {
	body, err := uuid.Parse(name)
	return body, err == nil && body.String() == name
}
