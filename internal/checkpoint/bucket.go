package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	requestTimeout = time.Minute
	attempts       = 4
)

// bucket is the S3 backend, and also each folder in it. S3 makes an object
// whole and durable before it answers, so a batch needs no state.
type bucket struct {
	client *minio.Client
	name   string
	prefix string // ends with a slash
}

func openBucket(location, deployment string) (bucket, error) {
	u, err := url.Parse(location)
	if err != nil || u.User != nil { // the URL is not repeated, since it may hold a secret
		return bucket{}, errors.New("want s3://BUCKET/PREFIX, with any keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if err := s3utils.CheckValidBucketName(u.Host); err != nil {
		return bucket{}, err
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return bucket{}, err
	}
	client, err := newClient(query)
	return bucket{client, u.Host, path.Join("/", u.Path, deployment)[1:] + "/"}, err
}

func newClient(query url.Values) (*minio.Client, error) {
	for name := range query {
		if name != "endpoint" && name != "region" && name != "iam" {
			return nil, fmt.Errorf("unknown parameter %q; there are endpoint, region and iam", name)
		}
	}
	providers, err := credentialProviders(query.Get("iam"))
	if err != nil {
		return nil, err
	}
	address := cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com")
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("the endpoint must be http://HOST[:PORT] or https://HOST[:PORT]")
	}
	return minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.NewChainCredentials(providers),
		Secure:     endpoint.Scheme == "https",
		Region:     cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: attempts,
	})
}

// credentialProviders asks a metadata service only if the operator says so.
func credentialProviders(iam string) ([]credentials.Provider, error) {
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	switch iam {
	case "", "false":
		return providers, nil
	case "true":
		return append(providers, &credentials.IAM{Client: &http.Client{Timeout: 10 * time.Second}}), nil
	}
	return nil, errors.New("iam must be true or false")
}

func (b bucket) folder(name string) folder { return bucket{b.client, b.name, b.prefix + name + "/"} }
func (b bucket) begin() batch              { return b }
func (b bucket) vanish()                   {}
func (b bucket) discard()                  {}

func (b bucket) address() string {
	return b.client.EndpointURL().Host + "/" + b.name + "/" + b.prefix
}

// request bounds a call about an object, and classifies its failure.
func request(ctx context.Context, name string, call func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := call(bounded)
	switch response := minio.ToErrorResponse(err); {
	case err == nil || errors.Is(err, ErrCorrupt):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case response.Code == minio.NoSuchKey:
		return errMissing(name)
	case response.StatusCode == http.StatusInsufficientStorage || strings.Contains(response.Code, "QuotaExceeded"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	// Only the text, so that a timeout or EOF of ours is not taken for the caller's.
	return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
}

func (b bucket) get(ctx context.Context, name string, buf []byte, limit int64) ([]byte, error) {
	err := request(ctx, name, func(ctx context.Context) error {
		body, info, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		switch {
		case info.Size < 0:
			return errors.New("the server gave no Content-Length")
		case info.Size > limit:
			return errAltered(name)
		}
		buf = sized(buf, info.Size)
		_, err = io.ReadFull(body, buf)
		return err
	})
	return buf, err
}

func (b bucket) has(ctx context.Context, name string) (bool, error) {
	err := request(ctx, name, func(ctx context.Context) error {
		_, err := b.client.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
		return err
	})
	if errors.Is(err, ErrCorrupt) {
		return false, nil
	}
	return err == nil, err
}

func (b bucket) list(ctx context.Context) ([]string, error)    { return b.names(ctx, true) }
func (b bucket) folders(ctx context.Context) ([]string, error) { return b.names(ctx, false) }

func (b bucket) names(ctx context.Context, recursive bool) (names []string, err error) {
	err = request(ctx, b.prefix, func(ctx context.Context) error {
		for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, Recursive: recursive}) {
			if object.Err != nil {
				return object.Err
			}
			name := strings.TrimPrefix(object.Key, b.prefix)
			if !recursive {
				name = strings.TrimSuffix(name, "/")
			}
			if name != "" {
				names = append(names, name)
			}
		}
		return ctx.Err() // which ends the listing without a word
	})
	return names, err
}

// remove sends a request for each object, as not every server has bulk deletion.
func (b bucket) remove(ctx context.Context, names []string) error {
	return finishers.each(ctx, names, func(ctx context.Context, name string) error {
		err := request(ctx, name, func(ctx context.Context) error {
			return b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
		})
		if errors.Is(err, ErrCorrupt) {
			return nil
		}
		return err
	})
}

func (b bucket) put(ctx context.Context, name string, data []byte) error {
	data = bytes.Clone(data) // net/http may still read a body after a failed request returns
	return request(ctx, name, func(ctx context.Context) error {
		_, err := b.client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)),
			minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true})
		return err
	})
}

// clone leaves a refusal to a real copy, since servers differ in how they
// report a missing source.
func (b bucket) clone(ctx context.Context, from folder, name string) (bool, error) {
	source, ok := from.(bucket)
	if !ok || source.client != b.client {
		return false, nil
	}
	err := request(ctx, name, func(ctx context.Context) error {
		_, err := b.client.CopyObject(ctx,
			minio.CopyDestOptions{Bucket: b.name, Object: b.prefix + name},
			minio.CopySrcOptions{Bucket: source.name, Object: source.prefix + name})
		return err
	})
	return err == nil, ctx.Err()
}

func (b bucket) commit(ctx context.Context, name string, manifest []byte) error {
	return b.put(ctx, name, manifest)
}
