package checkpoint

import "context"

// CopyTo puts a checkpoint on another shelf, under the same id. Neither copy
// needs the other afterwards.
func (s *Shelf) CopyTo(ctx context.Context, dst *Shelf, id string) error {
	source := s.claim()
	defer source.release()
	source.hold(id + manifestSuffix)
	m, manifest, err := s.readManifest(ctx, id)
	if err != nil {
		return err
	}
	names := chunkNames(m.Parts...)
	source.hold(names...)

	draft := dst.Begin(0)
	defer draft.Discard()
	draft.claim.hold(names...)
	present, err := dst.folder.list(ctx)
	if err != nil {
		return err
	}
	absent := without(names, present)
	err = writers.each(ctx, absent, func(ctx context.Context, name string) error {
		return copyObject(ctx, draft.batch, s.folder, name)
	})
	if err != nil {
		return err
	}
	return draft.publish(ctx, id, manifest, without(names, absent))
}

func copyObject(ctx context.Context, to batch, from folder, name string) error {
	if done, err := to.clone(ctx, from, name); done || err != nil {
		return err
	}
	buf := newBuffer()
	defer buf.free()
	object, err := from.get(ctx, name, buf[:], maxObject)
	if err != nil {
		return err
	}
	return to.put(ctx, name, object)
}
