package sqldb

import (
	"encoding/binary"
	"errors"

	"github.com/ncruces/go-sqlite3/vfs"
)

// secure_delete zeroes a row where it is deleted. But when SQLite rebalances a tree it leaves copies
// of moved rows in the unused middle of pages, and those outlive the row. This file system zeroes
// that space in each leaf on its way into the database file.
// The page layout is that of https://sqlite.org/fileformat.html#b_tree_pages.
const wipingVFS = "wiltkey"

const (
	pageSize             = 4096
	indexLeaf, tableLeaf = 0x0a, 0x0d
	// Overflow and free-list pages start with a page number. Up to this one, at 640 GB, its first
	// byte cannot be taken for the type of a leaf.
	maxPages = indexLeaf<<24 - 1
)

func init() { vfs.Register(wipingVFS, wipingFiles{vfs.Find("os").(vfs.VFSFilename)}) }

type wipingFiles struct{ vfs.VFSFilename }

// databaseFile is what SQLite needs of the operating system's file.
type databaseFile interface {
	vfs.FileSharedMemory
	vfs.FileLockState
	vfs.FileHasMoved
	vfs.FileSizeHint
}

func (w wipingFiles) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	file, opened, err := w.VFSFilename.OpenFilename(name, flags)
	if err != nil || flags&vfs.OPEN_MAIN_DB == 0 {
		return file, opened, err
	}
	database, ok := file.(databaseFile)
	if !ok {
		return nil, opened, errors.Join(errors.ErrUnsupported, file.Close())
	}
	return wipingFile{database}, opened, nil
}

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
