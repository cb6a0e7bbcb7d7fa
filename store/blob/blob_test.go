package blob_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"wiltkey-relay/store"
	"wiltkey-relay/store/blob"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/servicetest/local"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func spool(t *testing.T, dir string, content []byte) string {
	path := filepath.Join(dir, uuid.NewString())
	must(t, os.WriteFile(path, content, 0o644))
	return path
}

func list(t *testing.T, blobs store.Blobs) (all []store.Blob) {
	for found, err := range blobs.List(t.Context()) {
		must(t, err)
		all = append(all, found)
	}
	return all
}

// contract expects blobs to hold no body yet.
func contract(t *testing.T, blobs store.Blobs, spoolDir string) {
	const size = 20 << 20
	ctx, body, content := t.Context(), uuid.New(), make([]byte, size)
	_, _ = rand.Read(content)
	path := spool(t, spoolDir, content)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, blobs.Put(ctx, body, path))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/4 {
		t.Errorf("Put allocated %d bytes", allocated)
	}

	for _, part := range [][2]int64{{0, size}, {0, 1}, {1, 1}, {7, 0}, {12345, 70000}, {size - 1, 1}, {size, 0}} {
		reader, err := blobs.Open(ctx, body, part[0], part[1])
		must(t, err)
		got, err := io.ReadAll(io.LimitReader(reader, part[1]))
		must(t, errors.Join(err, reader.Close()))
		if !bytes.Equal(got, content[part[0]:][:part[1]]) {
			t.Errorf("wrong bytes for %v", part)
		}
	}
	if all := list(t, blobs); len(all) != 1 || all[0].Body != body || time.Since(all[0].Written).Abs() > time.Hour {
		t.Errorf("listed %v", all)
	}
	for _, err := range blobs.List(ctx) {
		must(t, err)
		break
	}
	must(t, blobs.Delete(ctx, body))
	must(t, blobs.Delete(ctx, body))
	if _, err := blobs.Open(ctx, body, 0, 1); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("opening a deleted body: %v", err)
	}
	if blobs.Put(ctx, body, filepath.Join(spoolDir, "missing")) == nil {
		t.Error("stored a file that is not there")
	}
	if all := list(t, blobs); len(all) != 0 {
		t.Errorf("listed %v after the deletion", all)
	}
}

func newDisk(t *testing.T) (*blob.Disk, string) {
	dir := filepath.Join(t.TempDir(), "files")
	disk, err := blob.NewDisk(dir)
	must(t, err)
	return disk, dir
}

func TestDisk(t *testing.T) {
	disk, dir := newDisk(t)
	spool(t, dir, []byte("someone else's"))
	contract(t, disk, t.TempDir())
}

func TestDiskWithSpoolOnAnotherFileSystem(t *testing.T) {
	elsewhere, err := os.MkdirTemp("/dev/shm", "spool")
	if err != nil {
		t.Skipf("no second file system: %v", err)
	}
	defer os.RemoveAll(elsewhere)
	disk, _ := newDisk(t)
	contract(t, disk, elsewhere)
}

func TestDiskIsPrivateAndServesFiles(t *testing.T) {
	disk, dir := newDisk(t)
	body := uuid.New()
	must(t, disk.Put(t.Context(), body, spool(t, t.TempDir(), []byte("x"))))
	reader, err := disk.Open(t.Context(), body, 0, 1)
	must(t, err)
	defer reader.Close()
	for path, want := range map[string]os.FileMode{dir: 0o700, reader.(*os.File).Name(): 0o600} {
		info, err := os.Stat(path)
		if must(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestDiskSweepsUnfinishedCopies(t *testing.T) {
	disk, dir := newDisk(t)
	must(t, os.WriteFile(filepath.Join(dir, uuid.NewString()+".body.part"), nil, 0o600))
	for _, found := range list(t, disk) {
		must(t, disk.Delete(t.Context(), found.Body))
	}
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("left %v", left)
	}
}

func options(service *servicetest.Service) blob.Options {
	return blob.Options{
		Endpoint: service.Addr, AccessKey: local.AccessKey, SecretKey: local.SecretKey,
		Bucket: "wiltkey-files", Log: slog.New(slog.DiscardHandler),
	}
}

func TestS3(t *testing.T) {
	service := servicetest.S3(t)
	o := options(service)
	o.Endpoint, o.UseSSL = service.URL+"/", true
	s3, err := blob.NewS3(o)
	must(t, err)
	defer s3.Close()

	other, err := minio.New(service.Addr, &minio.Options{Creds: credentials.NewStaticV4(o.AccessKey, o.SecretKey, "")})
	must(t, err)
	foreign := uuid.New()
	_, err = other.PutObject(t.Context(), o.Bucket, foreign.String(), strings.NewReader("x"), 1, minio.PutObjectOptions{})
	must(t, err)
	contract(t, s3, t.TempDir())
	must(t, s3.Delete(t.Context(), foreign))
	_, err = other.StatObject(t.Context(), o.Bucket, foreign.String(), minio.StatObjectOptions{})
	must(t, err)

	for setting, spoil := range map[string]func(*blob.Options){
		"BUCKET_SECRET_KEY": func(o *blob.Options) { o.SecretKey = "wrong" },
		"BUCKET_NAME":       func(o *blob.Options) { o.Bucket = "a b" },
		"BUCKET_ENDPOINT":   func(o *blob.Options) { o.Endpoint += "/path" },
	} {
		bad := options(service)
		spoil(&bad)
		if _, err := blob.NewS3(bad); err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("bad %s: %v", setting, err)
		}
	}
}

func TestS3Outages(t *testing.T) {
	service, clock := servicetest.S3(t), clockwork.NewFakeClock()
	service.Kill()
	o := options(service)
	o.Clock = clock
	s3, err := blob.NewS3(o)
	must(t, err)
	defer s3.Close()

	body, path := uuid.New(), spool(t, t.TempDir(), []byte("x"))
	expectOutage := func() {
		t.Helper()
		if err := s3.Put(t.Context(), body, path); !errors.Is(err, store.ErrUnavailable) {
			t.Fatalf("Put: %v", err)
		}
		if _, err := s3.Open(t.Context(), body, 0, 1); !errors.Is(err, store.ErrUnavailable) || s3.Healthy() {
			t.Fatalf("Open: %v, healthy: %v", err, s3.Healthy())
		}
	}
	expectRecovery := func() {
		t.Helper()
		servicetest.Eventually(t, "the bucket is back", func() bool { clock.Advance(time.Second); return s3.Healthy() })
		must(t, s3.Put(t.Context(), body, path))
	}
	expectOutage()
	service.Start()
	expectRecovery()

	service.Freeze()
	hanging := make(chan error, 1)
	go func() { // until one hangs, since a signal takes a moment
		err := error(nil)
		for err == nil {
			err = s3.Put(t.Context(), body, path)
		}
		hanging <- err
	}()
	servicetest.Eventually(t, "a probe ends the call that hangs", func() bool { clock.Advance(time.Second); return len(hanging) > 0 })
	if err := <-hanging; !errors.Is(err, store.ErrUnavailable) {
		t.Fatalf("Put: %v", err)
	}
	expectOutage()
	service.Thaw()
	expectRecovery()
}
