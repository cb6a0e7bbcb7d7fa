package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"wiltkey-relay/store"
	"wiltkey-relay/store/internal/watch"
)

// prefix holds all our objects. The rest of the bucket is never listed or deleted.
const prefix = "wk/bodies/"

// Providers charge for each request, and a probe may share a slow line with uploads.
const (
	probeEvery   = 3 * time.Second
	probeTimeout = 4 * time.Second
)

// Options says where the bucket is.
type Options struct {
	// Endpoint is host or host:port. A leading http:// or https:// overrides UseSSL.
	Endpoint             string
	AccessKey, SecretKey string
	Bucket               string
	UseSSL               bool
	Clock                clockwork.Clock
	Log                  *slog.Logger
}

// S3 is store.Blobs in a bucket. It is safe for concurrent use. While the service is unreachable,
// calls fail at once with store.ErrUnavailable.
type S3 struct {
	client    minio.Core
	bucket    string
	transport *http.Transport
	watch     *watch.Watch
}

// NewS3 succeeds while the service is down, and creates the bucket once it can. It fails for
// malformed options, and for credentials that the service refuses.
func NewS3(o Options) (*S3, error) {
	if scheme, rest, ok := strings.Cut(strings.ToLower(o.Endpoint), "://"); ok && (scheme == "http" || scheme == "https") {
		o.Endpoint, o.UseSSL = rest, scheme == "https"
	}
	if err := s3utils.CheckValidBucketName(o.Bucket); err != nil {
		return nil, fmt.Errorf("BUCKET_NAME: %w", err)
	}
	transport, err := minio.DefaultTransport(o.UseSSL)
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(strings.TrimSuffix(o.Endpoint, "/"), &minio.Options{
		Creds:      credentials.NewStaticV4(o.AccessKey, o.SecretKey, ""),
		Secure:     o.UseSSL,
		Transport:  transport,
		MaxRetries: 3, // the default of 10 would hold an upload for seconds
	})
	if err != nil {
		return nil, fmt.Errorf("BUCKET_ENDPOINT: %w", err)
	}
	s := &S3{client: *client, bucket: o.Bucket, transport: transport}
	s.watch, err = watch.Start(watch.Options{
		Name: "the bucket", Probe: s.Check, Every: probeEvery, Timeout: probeTimeout,
		Hopeless: func(err error) bool { return minio.ToErrorResponse(err).StatusCode == http.StatusForbidden },
		Clock:    o.Clock, Log: o.Log,
	})
	if err != nil {
		transport.CloseIdleConnections()
		return nil, fmt.Errorf("the bucket refuses BUCKET_ACCESS_KEY and BUCKET_SECRET_KEY: %w", err)
	}
	return s, nil
}

// Close stops probing the service.
func (s *S3) Close() {
	s.watch.Stop()
	s.transport.CloseIdleConnections()
}

// Healthy tells, without blocking, whether the last probe was answered.
func (s *S3) Healthy() bool { return s.watch.Healthy() }

// Check asks the service now, and creates the bucket if it is missing.
func (s *S3) Check(ctx context.Context) error {
	exists, err := s.client.BucketExists(ctx, s.bucket)
	if err != nil || exists {
		return err
	}
	err = s.client.MakeBucket(ctx, s.bucket, minio.MakeBucketOptions{})
	if minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou { // another node was quicker
		return nil
	}
	return err
}

// Put uploads the file, and leaves it in place.
func (s *S3) Put(ctx context.Context, body store.BodyID, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return s.call(ctx, func(ctx context.Context) error {
		// With the size given and a single part, the library streams instead of buffering.
		_, err := s.client.Client.PutObject(ctx, s.bucket, prefix+body.String(), file, info.Size(),
			minio.PutObjectOptions{DisableMultipart: true})
		return err
	})
}

// Open starts a download, which lasts until it is closed, ctx ends or the service is lost.
func (s *S3) Open(ctx context.Context, body store.BodyID, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+max(length, 1)-1); err != nil { // no range is empty
		return nil, err
	}
	ctx, done, ok := s.watch.Begin(ctx)
	if !ok {
		return nil, store.ErrUnavailable
	}
	object, _, _, err := s.client.GetObject(ctx, s.bucket, prefix+body.String(), options)
	if err == nil {
		return download{io.LimitReader(object, length), object, done}, nil
	}
	done()
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return http.NoBody, nil
	}
	return nil, s.explain(err)
}

type download struct {
	io.Reader
	object io.Closer
	done   func()
}

func (d download) Close() error {
	defer d.done()
	return d.object.Close()
}

// Delete removes a body.
func (s *S3) Delete(ctx context.Context, body store.BodyID) error {
	err := s.call(ctx, func(ctx context.Context) error {
		return s.client.RemoveObject(ctx, s.bucket, prefix+body.String(), minio.RemoveObjectOptions{})
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// List yields every body, in bounded memory. An error ends it.
func (s *S3) List(ctx context.Context) iter.Seq2[store.Blob, error] {
	return func(yield func(store.Blob, error) bool) {
		err := s.call(ctx, func(ctx context.Context) error {
			for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
				if object.Err != nil {
					return object.Err
				}
				body, ok := parseBody(strings.TrimPrefix(object.Key, prefix))
				if ok && !yield(store.Blob{Body: body, Written: object.LastModified}, nil) {
					return nil
				}
			}
			return ctx.Err() // the library ends a cancelled listing in silence
		})
		if err != nil {
			yield(store.Blob{}, err)
		}
	}
}

func (s *S3) call(ctx context.Context, request func(context.Context) error) error {
	ctx, done, ok := s.watch.Begin(ctx)
	if !ok {
		return store.ErrUnavailable
	}
	defer done()
	return s.explain(request(ctx))
}

// explain turns the library's error into the store's.
func (s *S3) explain(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case err == nil:
		return nil
	case response.Code == minio.NoSuchKey:
		return store.ErrNotFound
	case response.StatusCode == http.StatusInsufficientStorage:
		return store.ErrStorageFull
	}
	s.watch.Doubt()
	return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
}
