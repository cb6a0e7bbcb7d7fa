package local

import (
	"errors"
	"net/http"
	"syscall"
	"time"
)

// The credentials of every S3 service.
const (
	AccessKey = "wiltkey-test"
	SecretKey = "wiltkey-test-secret"
)

// S3 starts a MinIO without buckets.
func S3() (*Service, error) {
	minio, err := find("minio")
	if err != nil {
		return nil, err
	}
	return create(func(s *Service) error {
		if _, err := s.takePort(); err != nil {
			return err
		}
		s.URL = "http://" + s.Addr
		s.env = []string{"BUCKET_ENDPOINT=" + s.Addr, "BUCKET_ACCESS_KEY=" + AccessKey, "BUCKET_SECRET_KEY=" + SecretKey}
		s.program = program{
			argv: []string{minio, "server", "--quiet", "--address", s.Addr, "data"},
			env: []string{
				"MINIO_UPDATE=off", "MINIO_BROWSER=off",
				"MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey,
			},
			stop: syscall.SIGTERM, orphaned: syscall.SIGKILL,
			ready: s.minioReady,
		}
		return s.Start()
	})
}

func (s *Service) minioReady() error {
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(s.URL + "/minio/health/cluster")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
