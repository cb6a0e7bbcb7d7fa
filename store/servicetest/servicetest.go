// Package servicetest gives a test its own real Postgres, Redis or S3 server, which ends with the
// test. A missing program skips the test; under CI=true it fails it.
package servicetest

import (
	"errors"
	"os"
	"testing"

	"wiltkey-relay/store/servicetest/local"
)

// Service is a local.Service whose methods fail the test instead of returning errors. Call them
// from the test's goroutine.
type Service struct {
	*local.Service
	t testing.TB
}

// Postgres starts an empty Postgres.
func Postgres(t testing.TB) *Service {
	t.Helper()
	service, err := local.Postgres()
	return adopt(t, service, err)
}

// Redis starts a Redis with AOF and noeviction. Each extraConfig is a line of redis.conf.
func Redis(t testing.TB, extraConfig ...string) *Service {
	t.Helper()
	return RedisWith(t, local.Redis, local.RedisOptions{Config: extraConfig})
}

// RedisCluster starts a Redis Cluster of three masters.
func RedisCluster(t testing.TB) *Service {
	t.Helper()
	return RedisWith(t, local.RedisCluster, local.RedisOptions{})
}

// RedisSentinel starts a master, its replica and a sentinel, which are nodes 0, 1 and 2.
func RedisSentinel(t testing.TB) *Service {
	t.Helper()
	return RedisWith(t, local.RedisSentinel, local.RedisOptions{})
}

// RedisWith starts any of the three kinds of Redis with a password, TLS or further settings.
func RedisWith(t testing.TB, start func(local.RedisOptions) (*local.Service, error), o local.RedisOptions) *Service {
	t.Helper()
	service, err := start(o)
	return adopt(t, service, err)
}

// S3 starts a MinIO without buckets. Its credentials are local.AccessKey and local.SecretKey.
func S3(t testing.TB) *Service {
	t.Helper()
	service, err := local.S3()
	return adopt(t, service, err)
}

func adopt(t testing.TB, service *local.Service, err error) *Service {
	t.Helper()
	if errors.Is(err, local.ErrMissing) && os.Getenv("CI") != "true" {
		t.Skipf("skipped: %v", err)
	}
	s := &Service{service, t}
	s.must(err)
	t.Cleanup(func() { s.must(service.Close()) })
	return s
}

// Node returns one server of a group.
func (s *Service) Node(i int) *Service { return &Service{s.Nodes[i], s.t} }

// Start starts a stopped or killed service on its old port and data, and waits until it answers.
func (s *Service) Start() { s.must(s.Service.Start()) }

// Stop shuts the service down in good order.
func (s *Service) Stop() { s.must(s.Service.Stop()) }

// Kill ends the service as a crash would.
func (s *Service) Kill() { s.must(s.Service.Kill()) }

// Freeze makes the service hang: its sockets stay open, and nothing answers.
func (s *Service) Freeze() { s.must(s.Service.Freeze()) }

// Thaw undoes Freeze.
func (s *Service) Thaw() { s.must(s.Service.Thaw()) }

// NewDatabase makes an empty database in a Postgres service, and returns its URL.
func (s *Service) NewDatabase() string {
	url, err := s.Service.NewDatabase()
	s.must(err)
	return url
}

// Do runs a command on one Redis server, and returns its reply as text.
func (s *Service) Do(command ...string) string {
	reply, err := s.Service.Do(command...)
	s.must(err)
	return reply
}

func (s *Service) must(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}
