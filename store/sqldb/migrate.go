package sqldb

import (
	"embed"
	"errors"
	"fmt"
	"strings"
)

// Migrations run in the order of their names, and a database's version is how many it has had.
// They are written for SQLite, and postgresTypes translates them.
//
//go:embed migrations/*.sql
var migrations embed.FS

var postgresTypes = strings.NewReplacer(" INTEGER", " BIGINT", " BLOB", " BYTEA", " WITHOUT ROWID", "")

// ErrNewerFormat refuses a database that a later release has written.
var ErrNewerFormat = errors.New("the database was written by a newer release of the relay")

// migrationsAfter returns the script that takes a database from version to latest.
func migrationsAfter(version int64) (script string, latest int64, err error) {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return "", 0, err
	}
	latest = int64(len(files))
	if version < 0 || version > latest {
		return "", 0, fmt.Errorf("%w: its format is %d, and this release reads up to %d", ErrNewerFormat, version, latest)
	}
	for _, file := range files[version:] {
		text, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return "", 0, err
		}
		script += string(text)
	}
	return script, latest, nil
}
