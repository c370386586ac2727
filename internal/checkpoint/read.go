package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
)

const readAhead = 8 // chunks

// Read streams a part, and gives no byte of a chunk before it has verified it.
// The reader implements io.WriterTo. It must be closed, though not during a
// read; ending ctx interrupts one.
func (s *Shelf) Read(ctx context.Context, part Part) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	r := &reader{ctx: ctx, cancel: cancel, shelf: s, claim: s.claim(), err: part.check()}
	if r.err == nil {
		r.claim.hold(chunkNames(part)...)
		r.todo = part.Chunks
		r.fetchAhead()
	}
	return r
}

type reader struct {
	ctx    context.Context
	cancel context.CancelFunc
	shelf  *Shelf
	claim  *claim

	todo    []Chunk
	fetches []chan fetched // in order
	current fetched
	err     error
}

type fetched struct {
	content []byte // what is left of it
	buf     *buffer
	err     error
}

func (f *fetched) free() {
	if f.buf != nil {
		f.buf.free()
	}
	*f = fetched{}
}

func (r *reader) fetchAhead() {
	for ; len(r.fetches) < readAhead && len(r.todo) > 0; r.todo = r.todo[1:] {
		chunk, result := r.todo[0], make(chan fetched, 1)
		r.fetches = append(r.fetches, result)
		go func() { result <- r.fetch(chunk) }()
	}
}

func (r *reader) fetch(chunk Chunk) (f fetched) {
	err := readers.do(r.ctx, func() error {
		f = r.shelf.load(r.ctx, chunk)
		return f.err
	})
	switch {
	case errors.Is(err, ErrCorrupt):
		r.condemn(chunk)
	case err == nil && int64(len(f.content)) != chunk.Size:
		f.free()
		err = errAltered("the size of " + chunk.name())
	}
	f.err = err
	return f
}

// condemn deletes a corrupt chunk, so that the next draft writes it again. It
// looks once more, since one may just have done so.
func (r *reader) condemn(chunk Chunk) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), requestTimeout)
	defer cancel()
	r.claim.removing.Lock()
	defer r.claim.removing.Unlock()
	again := r.shelf.load(ctx, chunk)
	defer again.free()
	if errors.Is(again.err, ErrCorrupt) {
		r.claim.losses.Add(1)
		_ = r.shelf.folder.remove(ctx, []string{chunk.name()}) // the read fails either way
	}
}

// load reads a chunk and verifies its hash.
func (s *Shelf) load(ctx context.Context, chunk Chunk) fetched {
	buf, spare := newBuffer(), newBuffer()
	defer func() { spare.free() }()
	object, err := s.folder.get(ctx, chunk.name(), buf[:], maxObject)
	if err == nil {
		content, ok := unpack(object, chunk.Hash, spare)
		if ok && object[0] != codecRaw {
			buf, spare = spare, buf
		}
		if ok {
			return fetched{content: content, buf: buf}
		}
		err = errAltered(chunk.name())
	}
	buf.free()
	return fetched{err: err}
}

// advance reports whether there is content to give.
func (r *reader) advance() bool {
	for r.err == nil && len(r.current.content) == 0 {
		r.current.free()
		if len(r.fetches) == 0 {
			r.err = io.EOF
			break
		}
		r.current, r.fetches = <-r.fetches[0], r.fetches[1:]
		if r.err = r.current.err; r.err == nil {
			r.fetchAhead()
		}
	}
	return r.err == nil
}

func (r *reader) Read(p []byte) (int, error) {
	if !r.advance() {
		return 0, r.err
	}
	n := copy(p, r.current.content)
	r.current.content = r.current.content[n:]
	return n, nil
}

func (r *reader) WriteTo(w io.Writer) (total int64, err error) {
	for r.advance() {
		n, err := w.Write(r.current.content)
		r.current.content = r.current.content[n:]
		if total += int64(n); err != nil {
			return total, err
		}
	}
	if r.err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return total, nil
	}
	return total, r.err
}

func (r *reader) Close() error {
	r.cancel()
	for _, result := range r.fetches {
		f := <-result
		f.free()
	}
	r.current.free()
	r.fetches, r.err = nil, fs.ErrClosed
	r.claim.release()
	return nil
}
