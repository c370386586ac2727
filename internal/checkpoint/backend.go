package checkpoint

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

type backend interface {
	folder(name string) folder
	// folders names those that exist, and perhaps other things.
	folders(ctx context.Context) ([]string, error)
}

// folder holds one shelf's objects. An object is whole or absent. Errors wrap
// ErrCorrupt, ErrFull or ErrUnavailable, or are the context's.
type folder interface {
	// address is the same for all values that reach the same objects.
	address() string
	// get reads an object, into buf if it fits. One that is absent or longer
	// than limit is corrupt.
	get(ctx context.Context, name string, buf []byte, limit int64) ([]byte, error)
	has(ctx context.Context, name string) (bool, error)
	// list includes temporary objects, which are named NAME~ANYTHING.
	list(ctx context.Context) ([]string, error)
	// remove succeeds for names that are absent.
	remove(ctx context.Context, names []string) error
	// vanish removes what is left of an empty folder.
	vanish()
	begin() batch
}

// batch adds chunks and then their manifest. Only put and clone may run at the
// same time.
type batch interface {
	put(ctx context.Context, name string, data []byte) error
	// clone copies an object without reading it, if it can.
	clone(ctx context.Context, from folder, name string) (done bool, err error)
	// commit makes all chunks durable, and only then the manifest.
	commit(ctx context.Context, name string, manifest []byte) error
	// discard frees what it cheaply can of a batch that was not committed.
	discard()
}

func errMissing(name string) error { return fmt.Errorf("%w: %s is missing", ErrCorrupt, name) }
func errAltered(name string) error { return fmt.Errorf("%w: %s was altered", ErrCorrupt, name) }

// sized returns a slice of n bytes, which is buf if that has room.
func sized(buf []byte, n int64) []byte {
	if n > int64(cap(buf)) {
		return make([]byte, n)
	}
	return buf[:n]
}

// pool bounds the work of all shelves together. A place is never held while
// waiting for a sandbox.
type pool chan struct{}

// Reads have their own, so that waking does not queue behind saving. So do
// syncs and deletions, which hold a lock for which writers may be waiting.
var (
	readers   = make(pool, 32)
	writers   = make(pool, 32)
	finishers = make(pool, 32)
)

func (p pool) do(ctx context.Context, work func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case p <- struct{}{}:
		defer func() { <-p }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// each works on several names at once, and stops at the first error.
func (p pool) each(ctx context.Context, names []string, work func(ctx context.Context, name string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cap(p) / 2)
	for _, name := range names {
		group.Go(func() error { return p.do(ctx, func() error { return work(ctx, name) }) })
	}
	return group.Wait()
}
