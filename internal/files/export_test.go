package files

import (
	"context"
	"io"
)

func (f *Files) SetFreeSpace(free func() int64) { f.room.free = free }

const MaxFiles = maxFiles

func (f *Files) OccupyPlaces(n int) { f.room.files += n }

func (f *Files) Sweep(ctx context.Context) error { return f.sweep(ctx) }

func NewEscaper(source io.Reader, size int64) io.Reader {
	return &escaper{source: source, unread: size}
}
