package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// removeAtOnce bounds how long a draft or a read waits for a collection.
const removeAtOnce = 128

// Collect removes every checkpoint but those in keep, and whatever those do not
// need. It spares what a draft, read or copy uses at any time during the call.
func (s *Shelf) Collect(ctx context.Context, keep []string) error {
	c := s.claim()
	defer c.release()
	select {
	case c.collector <- struct{}{}:
		defer func() { <-c.collector }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer c.spare()()

	manifests, others, err := s.inventory(ctx)
	if err != nil {
		return err
	}
	kept := make([]string, len(keep))
	for i, id := range keep {
		kept[i] = id + manifestSuffix
	}
	// Manifests go first, so that a crash leaves none without its chunks.
	spared, err := s.sweep(ctx, c, without(manifests, kept))
	if err != nil {
		return err
	}
	unused, err := s.unusedBy(ctx, slices.Concat(spared, kept), others)
	if err == nil {
		_, err = s.sweep(ctx, c, unused)
	}
	return err
}

func (s *Shelf) inventory(ctx context.Context) (manifests, others []string, err error) {
	names, err := s.folder.list(ctx)
	for _, name := range names {
		if strings.HasSuffix(name, manifestSuffix) {
			manifests = append(manifests, name)
		} else {
			others = append(others, name)
		}
	}
	return manifests, others, err
}

// unusedBy narrows names to those that none of the manifests lists.
func (s *Shelf) unusedBy(ctx context.Context, manifests, names []string) ([]string, error) {
	for _, name := range slices.Backward(manifests) { // the newest is likely to be last, and to list most
		if len(names) == 0 {
			break
		}
		m, err := s.Manifest(ctx, strings.TrimSuffix(name, manifestSuffix))
		if errors.Is(err, ErrCorrupt) {
			continue // it will never open again
		} else if err != nil {
			return nil, fmt.Errorf("find the chunks in use: %w", err)
		}
		names = without(names, chunkNames(m.Parts...))
	}
	return names, nil
}

// sweep removes the objects that nobody has claimed, and returns the others.
func (s *Shelf) sweep(ctx context.Context, c *claim, names []string) (spared []string, err error) {
	for some := range slices.Chunk(names, removeAtOnce) {
		if err := s.mayRemove(ctx); err != nil {
			return nil, err
		}
		var doomed []string
		c.removing.Lock()
		for _, name := range some {
			if c.isSpared(name) {
				spared = append(spared, name)
			} else {
				doomed = append(doomed, name)
			}
		}
		err := s.folder.remove(ctx, doomed)
		c.removing.Unlock()
		if err != nil {
			return nil, err
		}
	}
	return spared, nil
}

func (s *Shelf) mayRemove(ctx context.Context) error {
	if s.guard == nil {
		return nil
	}
	return s.guard(ctx)
}

// Destroy removes all that is on the shelf, which may then be used again. A
// draft that began earlier cannot be committed.
func (s *Shelf) Destroy(ctx context.Context) error {
	c := s.claim()
	defer c.release()
	c.removing.Lock()
	defer c.removing.Unlock()
	c.destroyed = c.losses.Add(1)
	manifests, others, err := s.inventory(ctx)
	if err == nil && len(manifests)+len(others) > 0 {
		err = s.mayRemove(ctx)
	}
	if err != nil {
		return err
	}
	for _, names := range [][]string{manifests, others} {
		if err := s.folder.remove(ctx, names); err != nil {
			return err
		}
	}
	s.folder.vanish()
	return nil
}
