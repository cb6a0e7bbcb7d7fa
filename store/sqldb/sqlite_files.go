package sqldb

import (
	"encoding/binary"
	"errors"

	"github.com/ncruces/go-sqlite3/vfs"
)

// vfsName names the operating system's files, wrapped in wipingFile and logFile.
const vfsName = "wiltkey"

const (
	pageSize             = 4096
	indexLeaf, tableLeaf = 0x0a, 0x0d
	// Overflow and free-list pages start with a page number. Up to this one, at 640 GB, its first
	// byte cannot be taken for the type of a leaf.
	maxPages = indexLeaf<<24 - 1
)

func init() { vfs.Register(vfsName, wrappedFiles{vfs.Find("os").(vfs.VFSFilename)}) }

type wrappedFiles struct{ vfs.VFSFilename }

// databaseFile is what SQLite needs of the operating system's file.
type databaseFile interface {
	vfs.FileSharedMemory
	vfs.FileLockState
	vfs.FileHasMoved
	vfs.FileSizeHint
}

func (w wrappedFiles) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	file, opened, err := w.VFSFilename.OpenFilename(name, flags)
	if err == nil && flags&vfs.OPEN_WAL != 0 {
		file = &logFile{File: file}
	}
	if err != nil || flags&vfs.OPEN_MAIN_DB == 0 {
		return file, opened, err
	}
	database, ok := file.(databaseFile)
	if !ok {
		return nil, opened, errors.Join(errors.ErrUnsupported, file.Close())
	}
	return wipingFile{database}, opened, nil
}

// wipingFile zeroes the unused middle of each leaf on its way into the database file. secure_delete
// zeroes a row where it is deleted, but rebalancing a tree leaves copies of moved rows in that
// space, which outlive the row. The layout is that of https://sqlite.org/fileformat.html#b_tree_pages.
type wipingFile struct{ databaseFile }

func (f wipingFile) WriteAt(page []byte, offset int64) (int, error) {
	if len(page) == pageSize && (page[0] == tableLeaf || page[0] == indexLeaf) {
		const header = 8
		cells, content := int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
		if unused := header + 2*cells; unused <= content && content <= len(page) {
			clear(page[unused:content])
		}
	}
	return f.databaseFile.WriteAt(page, offset)
}
