package checkpoint

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFormerOwnerRemovesNothing(t *testing.T) {
	errNotOwner := errors.New("not the owner")
	for name, remove := range map[string]func(*Shelf) error{
		"Collect": func(s *Shelf) error { return s.Collect(t.Context(), nil) },
		"Destroy": func(s *Shelf) error { return s.Destroy(t.Context()) },
	} {
		shelf, want := shelfAt(t, t.TempDir()), parts{"a": noise(1, 100)}
		saved := save(t, shelf, want)
		var verdict error
		stalled := &Shelf{folder: hookedFolder{folder: shelf.folder, afterList: func() { verdict = errNotOwner }}}
		require.ErrorIs(t, remove(stalled.Guarded(func(context.Context) error { return verdict })), errNotOwner, name)
		requireWhole(t, shelf, saved.ID, want)

		require.NoError(t, remove(shelf.Guarded(func(context.Context) error { return nil })), name)
		require.Empty(t, objects(t, shelf), name)
	}
}
