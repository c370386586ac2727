// Package checkpoint stores named byte streams as compressed chunks that are
// addressed, and verified, by their SHA-256.
//
// Each session has a shelf of its own, so no chunk is shared between sessions
// and collection needs no lock beyond the shelf. One process at a time may
// change a shelf. It is a flat set of objects:
//
//	HASH.chunk    a codec byte (0 raw, 1 zstd), then at most 1 MiB of content
//	ID.manifest   JSON that lists each part's chunks; ID is a digest of its bytes
//
// A checkpoint exists once its manifest does, and the manifest is written last.
package checkpoint

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

var (
	// ErrCorrupt means that a chunk or a manifest is missing or altered.
	ErrCorrupt = errors.New("the checkpoint is corrupt")
	// ErrTooLarge means that a draft's parts together passed its limit.
	ErrTooLarge = errors.New("the checkpoint is too large")
	// ErrFull means that the store has no room.
	ErrFull = errors.New("the checkpoint store is full")
	// ErrUnavailable means that the store failed in a way that may pass.
	ErrUnavailable = errors.New("the checkpoint store is unavailable")
	// ErrVersion means that a later release wrote the manifest.
	ErrVersion = errors.New("the checkpoint has an unknown format version")
)

// Store is a directory or a bucket of shelves. It needs no closing.
type Store struct {
	backend backend
}

// Open prepares the store at location, which is a directory or
//
//	s3://BUCKET/PREFIX?endpoint=URL&region=REGION&iam=true
//
// Deployments may share a location. Open sends no request to S3.
func Open(location, deployment string) (*Store, error) {
	if location == "" || strings.Trim(deployment, ".") == "" {
		return nil, errors.New("a checkpoint store needs a location and a deployment")
	}
	var b backend
	var err error
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		b, err = openDirectory(location, url.PathEscape(deployment))
	case scheme == "s3":
		b, err = openBucket(location, url.PathEscape(deployment))
	default:
		err = fmt.Errorf("want a directory or an s3:// URL, not %s://", scheme)
	}
	if err != nil {
		return nil, fmt.Errorf("open the checkpoint store: %w", err)
	}
	return &Store{backend: b}, nil
}

// Ping writes an object and deletes it.
func (s *Store) Ping(ctx context.Context) error {
	probe := s.shelf("ping-" + rand.Text())
	draft := probe.Begin(0)
	defer draft.Discard()
	_, err := draft.Commit(ctx, nil)
	if removal := probe.Destroy(ctx); err == nil {
		return removal
	}
	return err
}

// Shelf returns a session's shelf. It does no I/O.
func (s *Store) Shelf(tenant, session string) *Shelf {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(tenant), tenant, session))
	return s.shelf(hex.EncodeToString(sum[:20]))
}

func (s *Store) shelf(name string) *Shelf { return &Shelf{folder: s.backend.folder(name)} }

// Shelf holds one session's checkpoints. It is safe for concurrent use.
type Shelf struct {
	folder folder
	guard  func(context.Context) error // may be nil
}

// Guarded returns the shelf for a process that may lose it to another. It removes
// objects only if guard returns nil after it has chosen them, so never the other's.
func (s *Shelf) Guarded(guard func(context.Context) error) *Shelf {
	return &Shelf{folder: s.folder, guard: guard}
}
