package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres starts an empty Postgres. Each setting is name=value.
func Postgres(settings ...string) (*Service, error) {
	postgres, err := find("postgres", "/usr/lib/postgresql/*/bin")
	if err != nil {
		return nil, err
	}
	if postgres, err = filepath.EvalSymlinks(postgres); err != nil {
		return nil, err
	}
	return create(func(s *Service) error {
		port, err := s.takePort()
		if err != nil {
			return err
		}
		s.URL = s.databaseURL("postgres")
		s.env = []string{"POSTGRES_URL=" + s.URL}
		s.program = program{
			argv: []string{postgres, "-D", "data", "-h", host, "-p", port, "-k", ""},
			stop: syscall.SIGINT, orphaned: syscall.SIGQUIT, // SIGKILL would leak shared memory
			ready: func() error { return s.execSQL("SELECT 1") },
		}
		for _, setting := range settings {
			s.program.argv = append(s.program.argv, "-c", setting)
		}
		if err := s.leaveRoot(); err != nil {
			return err
		}
		initdb := s.command(filepath.Join(filepath.Dir(postgres), "initdb"),
			"-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
		if output, err := initdb.CombinedOutput(); err != nil {
			return fmt.Errorf("initdb: %w\n%s", err, output)
		}
		return s.Start()
	})
}

// NewDatabase makes an empty database in a Postgres service, and returns its URL.
func (s *Service) NewDatabase() (string, error) {
	name := "test_" + strings.ToLower(rand.Text())
	return s.databaseURL(name), s.execSQL("CREATE DATABASE " + name)
}

func (s *Service) databaseURL(name string) string {
	return "postgres://postgres@" + s.Addr + "/" + name + "?sslmode=disable"
}

func (s *Service) execSQL(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}

// leaveRoot hands the service to the user nobody, because Postgres refuses to run as root.
func (s *Service) leaveRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	s.program.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(s.dir, uid, gid)
}
