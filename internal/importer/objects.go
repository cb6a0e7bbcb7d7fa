package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"wiltkey-relay/internal/config"
)

// objects reads an original's files. It serves one goroutine.
type objects struct {
	config *config.Config
	folder string
	s3     *minio.Core // made on first use
}

// at returns the body that a bucket_url names.
func (o *objects) at(url string) body {
	return func(ctx context.Context, w io.Writer) error {
		object, err := o.open(ctx, url)
		if err != nil {
			return err
		}
		defer object.Close()
		_, err = io.Copy(w, object)
		return err
	}
}

func (o *objects) open(ctx context.Context, url string) (io.ReadCloser, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	if scheme == "local" {
		return o.openLocal(rest)
	}
	// The host is ignored: the credentials are for the configured one alone.
	parts := strings.SplitN(rest, "/", 3)
	if len(parts) < 3 || s3utils.CheckValidBucketName(parts[1]) != nil || s3utils.CheckValidObjectName(parts[2]) != nil {
		return nil, bad("bucket_url is neither local://KEY nor scheme://host/bucket/KEY")
	}
	return o.openRemote(ctx, parts[1], parts[2])
}

func (o *objects) openLocal(key string) (io.ReadCloser, error) {
	root, err := os.OpenRoot(o.folder)
	if err != nil {
		return nil, bad("the original's storage folder, which --from-storage names, cannot be read: %w", err)
	}
	defer root.Close()
	info, err := root.Stat(key)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is no plain file")
	}
	var object *os.File
	if err == nil {
		object, err = root.Open(key)
	}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		err = named.Err // A key may hold a user's id.
	}
	if err != nil {
		return nil, bad("its file in %s cannot be read: %w", o.folder, err)
	}
	return object, nil
}

func (o *objects) openRemote(ctx context.Context, bucket, key string) (_ io.ReadCloser, err error) {
	c := o.config
	if c.BucketEndpoint == "" {
		return nil, bad("its file is in a bucket, and BUCKET_ENDPOINT is not set")
	}
	if o.s3 == nil {
		creds := credentials.NewStaticV4(c.BucketAccessKey, c.BucketSecretKey, "")
		if o.s3, err = minio.NewCore(string(c.BucketEndpoint), &minio.Options{Creds: creds, Secure: c.BucketUseSSL}); err != nil {
			return nil, fmt.Errorf("BUCKET_ENDPOINT: %w", err)
		}
	}
	object, _, _, err := o.s3.GetObject(ctx, bucket, key, minio.GetObjectOptions{})
	switch refusal := minio.ToErrorResponse(err); refusal.StatusCode {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound:
		return nil, bad("its object cannot be read from BUCKET_ENDPOINT: %s", refusal.Code)
	}
	return object, err
}
