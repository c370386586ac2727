package checkpoint

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func straysAreTheShelvesOfNoSession(t *testing.T, location string) {
	store := open(t, location)
	neighbour, err := Open(location, "test2")
	require.NoError(t, err)
	kept, lost := store.Shelf("a", "kept"), store.Shelf("a", "lost")
	for _, shelf := range []*Shelf{kept, lost, store.shelf("ping-1"), neighbour.Shelf("a", "other")} {
		save(t, shelf, parts{"a": noise(1, 100)})
	}
	strays, err := store.Strays(t.Context(), func() ([]*Shelf, error) {
		save(t, store.Shelf("a", "too new to be listed"), nil)
		return []*Shelf{kept}, nil
	})
	require.NoError(t, err)
	require.Len(t, strays, 1)
	require.Equal(t, lost.folder.address(), strays[0].folder.address())

	_, err = store.Strays(t.Context(), func() ([]*Shelf, error) { return nil, ErrUnavailable })
	require.ErrorIs(t, err, ErrUnavailable)
}
