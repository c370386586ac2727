package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
)

const (
	writeBehind  = 3 // chunks of one Put that are being stored while it reads on
	reuseTimeout = time.Minute
	fewChunks    = 16 // up to which asking for each beats listing the shelf
)

var errFinished = errors.New("the draft was already committed or discarded")

// Draft is a checkpoint in the making. It ends with Commit or Discard.
type Draft struct {
	shelf  *Shelf
	batch  batch
	claim  *claim
	losses int64 // the shelf's, when the draft began
	limit  int64

	adding   sync.RWMutex // read-held to add a part, and held to finish
	finished bool

	mu     sync.Mutex
	bytes  int64            // of parts, whole or in progress
	parts  map[string]*Part // nil while in progress
	stored map[string]int64 // the size of each object that it wrote
}

// Begin starts a checkpoint whose parts may have limit bytes in all.
func (s *Shelf) Begin(limit int64) *Draft {
	c := s.claim()
	d := &Draft{
		shelf: s, batch: s.folder.begin(), claim: c, losses: c.losses.Load(), limit: limit,
		parts: map[string]*Part{}, stored: map[string]int64{},
	}
	runtime.AddCleanup(d, (*claim).release, c) // a forgotten draft must not hold chunks for ever
	return d
}

// Put adds all of r as a part. If it fails, the draft goes on without that
// part. It is safe for concurrent use. ctx does not end a blocked read of r.
func (d *Draft) Put(ctx context.Context, name, fingerprint string, r io.Reader) error {
	part := &Part{Name: name, Fingerprint: fingerprint}
	return d.add(part, func() error { return d.fill(ctx, part, r) })
}

// Reuse adds a part of an earlier checkpoint on this shelf. It gives ErrCorrupt
// if a chunk has been lost since, and the part can then be Put afresh.
func (d *Draft) Reuse(earlier Part) error {
	if err := earlier.check(); err != nil {
		return err
	}
	part := &Part{Name: earlier.Name, Fingerprint: earlier.Fingerprint, Chunks: slices.Clone(earlier.Chunks)}
	return d.add(part, func() error {
		if err := d.grow(part, earlier.Size); err != nil {
			return err
		}
		names := chunkNames(earlier)
		d.claim.hold(names...)
		ctx, cancel := context.WithTimeoutCause(context.Background(), reuseTimeout, ErrUnavailable)
		defer cancel()
		if err := d.shelf.requireAll(ctx, names); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return nil
	})
}

// add reserves the part's name while fill runs, and forgets the part if it fails.
func (d *Draft) add(part *Part, fill func() error) error {
	d.adding.RLock()
	defer d.adding.RUnlock()
	if err := d.reserve(part); err != nil {
		return err
	}
	err := fill()
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.bytes -= part.Size
		delete(d.parts, part.Name)
		return err
	}
	d.parts[part.Name] = part
	return nil
}

func (d *Draft) reserve(part *Part) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch _, taken := d.parts[part.Name]; {
	case d.finished:
		return errFinished
	case taken:
		return fmt.Errorf("the draft already has a part %q", part.Name)
	case !utf8.ValidString(part.Name) || !utf8.ValidString(part.Fingerprint):
		return fmt.Errorf("the name and fingerprint of part %q must be UTF-8", part.Name)
	}
	d.parts[part.Name] = nil
	return nil
}

func (d *Draft) grow(part *Part, by int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if by > d.limit-d.bytes {
		return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, d.limit)
	}
	d.bytes += by
	part.Size += by
	return nil
}

func (d *Draft) fill(ctx context.Context, part *Part, r io.Reader) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writeBehind)
	source := newSplitter(r)
	defer source.free()
	var chunks []*Chunk
	var err error
	for err == nil {
		buf := newBuffer()
		var content []byte
		if content, err = source.next(buf); err != nil {
			err = fmt.Errorf("read part %q: %w", part.Name, err)
		} else {
			err = cmp.Or(ctx.Err(), d.grow(part, int64(len(content))))
		}
		if err != nil || len(content) == 0 {
			buf.free()
			break
		}
		chunk := new(Chunk)
		chunks = append(chunks, chunk)
		group.Go(func() error {
			defer buf.free()
			return writers.do(ctx, func() error {
				*chunk = chunkOf(content)
				return d.store(ctx, chunk.name(), content)
			})
		})
	}
	err = cmp.Or(group.Wait(), err)
	for _, chunk := range chunks {
		part.Chunks = append(part.Chunks, *chunk)
	}
	return err
}

func (d *Draft) store(ctx context.Context, name string, content []byte) error {
	if d.wrote(name) {
		return nil
	}
	d.claim.hold(name)
	if present, err := d.shelf.folder.has(ctx, name); err != nil || present {
		return err
	}
	buf := newBuffer()
	defer buf.free()
	object := pack(content, buf)
	if err := d.batch.put(ctx, name, object); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stored[name] = int64(len(object))
	return nil
}

func (d *Draft) wrote(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stored[name] > 0
}

// Commit waits for parts in progress, and returns once the checkpoint is
// durable. It ends the draft even if it fails.
func (d *Draft) Commit(ctx context.Context, meta json.RawMessage) (*Manifest, error) {
	d.adding.Lock()
	defer d.adding.Unlock()
	if d.finished {
		return nil, errFinished
	}
	defer d.finish()
	m := &Manifest{Version: FormatVersion, Bytes: d.bytes, Meta: meta}
	for _, part := range d.parts {
		m.Parts = append(m.Parts, *part)
	}
	slices.SortFunc(m.Parts, func(a, b Part) int { return cmp.Compare(a.Name, b.Name) })
	var borrowed []string
	for _, name := range chunkNames(m.Parts...) {
		if m.StoredBytes += d.stored[name]; d.stored[name] == 0 {
			borrowed = append(borrowed, name)
		}
	}
	data, err := m.seal()
	if err != nil {
		return nil, err
	}
	if err := d.publish(ctx, m.ID, data, borrowed); err != nil {
		return nil, err
	}
	return m, nil
}

// publish writes the manifest, unless something that it counts on has gone.
func (d *Draft) publish(ctx context.Context, id string, manifest []byte, borrowed []string) error {
	d.claim.hold(id + manifestSuffix)
	d.claim.removing.RLock()
	defer d.claim.removing.RUnlock()
	if d.claim.destroyed > d.losses {
		return fmt.Errorf("%w: its shelf was destroyed while it was made", ErrCorrupt)
	}
	if d.claim.losses.Load() != d.losses {
		if err := d.shelf.requireAll(ctx, borrowed); err != nil {
			return err
		}
	}
	return d.batch.commit(ctx, id+manifestSuffix, manifest)
}

// Discard gives up the draft, so that what it wrote can be collected. It waits
// for parts in progress, and does nothing after Commit.
func (d *Draft) Discard() {
	d.adding.Lock()
	defer d.adding.Unlock()
	d.finish()
}

func (d *Draft) finish() {
	d.finished = true
	d.batch.discard()
	d.claim.release()
}

// requireAll gives ErrCorrupt unless every object is present.
func (s *Shelf) requireAll(ctx context.Context, names []string) error {
	if len(names) > fewChunks {
		present, err := s.folder.list(ctx)
		if err != nil {
			return err
		}
		names = without(names, present)
	}
	for _, name := range names {
		if present, err := s.folder.has(ctx, name); err != nil || !present {
			return cmp.Or(err, errMissing(name))
		}
	}
	return nil
}

func without(names, unwanted []string) []string {
	drop := make(map[string]bool, len(unwanted))
	for _, name := range unwanted {
		drop[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return drop[name] })
}
