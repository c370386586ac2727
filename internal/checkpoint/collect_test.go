package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func namesOf(m *Manifest) []string { return append(chunkNames(m.Parts...), m.ID+manifestSuffix) }

// hookedFolder runs a test's code in the middle of an operation.
type hookedFolder struct {
	folder
	afterList func()
	beforeGet func(name string) error
}

func (f hookedFolder) list(ctx context.Context) ([]string, error) {
	if f.afterList != nil {
		defer f.afterList()
	}
	return f.folder.list(ctx)
}

func (f hookedFolder) get(ctx context.Context, name string, buf []byte, limit int64) ([]byte, error) {
	if f.beforeGet != nil {
		if err := f.beforeGet(name); err != nil {
			return nil, err
		}
	}
	return f.folder.get(ctx, name, buf, limit)
}

func collectLeavesOnlyWhatIsKept(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	require.NoError(t, shelf.Collect(t.Context(), nil))
	save(t, shelf, parts{"shared": noise(1, 1<<20), "old": noise(2, 1<<20)})
	want := parts{"shared": noise(1, 1<<20), "new": noise(3, 100)}
	kept := save(t, shelf, want)
	failed := shelf.Begin(1 << 20)
	require.ErrorIs(t, failed.Put(t.Context(), "a", "", noiseStream(4)), ErrTooLarge)
	failed.Discard()
	plant(t, shelf, kept.Parts[0].Chunks[0].name()+tempMark+"crashed", []byte("half"))

	require.NoError(t, shelf.Collect(t.Context(), []string{kept.ID, strings.Repeat("a", idLength)}))
	require.ElementsMatch(t, namesOf(kept), objects(t, shelf))
	requireWhole(t, shelf, kept.ID, want)
}

func collectSparesWhatIsInUse(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	collectAll := func() error { return shelfAt(t, location).Collect(t.Context(), nil) }
	want := parts{"reused": noise(1, 100), "same": noise(2, 100), "new": noise(3, 100)}
	long := noise(4, 6<<20)
	old := save(t, shelf, parts{"a": long, "reused": want["reused"], "same": want["same"]})

	r := shelf.Read(t.Context(), old.Parts[0])
	defer r.Close()
	draft := shelf.Begin(noLimit)
	require.NoError(t, draft.Reuse(old.Parts[1]))
	for _, name := range []string{"same", "new"} {
		require.NoError(t, draft.Put(t.Context(), name, "", bytes.NewReader(want[name])))
	}
	require.NoError(t, collectAll())
	require.NotContains(t, objects(t, shelf), old.ID+manifestSuffix)
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.True(t, bytes.Equal(long, got))
	m := commit(t, draft)
	requireWhole(t, shelf, m.ID, want)

	fork := shelfAt(t, t.TempDir())
	source := &Shelf{folder: hookedFolder{folder: shelf.folder, beforeGet: func(string) error { return collectAll() }}}
	require.NoError(t, source.CopyTo(t.Context(), fork, m.ID))
	requireWhole(t, fork, m.ID, want)
}

func collectSparesACommitThatItMissed(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	want := parts{"a": noise(1, 1<<20)}
	save(t, shelf, want)
	var m *Manifest
	collector := &Shelf{folder: hookedFolder{folder: shelf.folder, afterList: func() { m = save(t, shelf, want) }}}
	require.NoError(t, collector.Collect(t.Context(), nil))
	requireWhole(t, shelf, m.ID, want)
}

// collectRacesDraftsAndCopies has drafts take up chunks that are being collected.
func collectRacesDraftsAndCopies(t *testing.T, location string) {
	origin := open(t, location).Shelf("tenant", "origin")
	copied := save(t, origin, parts{"a": noise(0, 300<<10)})
	shelf, collector := shelfAt(t, location), shelfAt(t, location)
	for round := range 30 {
		var mu sync.Mutex
		want := map[string][]byte{}
		var group errgroup.Group
		collecting := make(chan struct{})
		proceed := sync.OnceFunc(func() { close(collecting) })
		group.Go(func() error {
			return (&Shelf{folder: hookedFolder{folder: collector.folder, afterList: proceed}}).Collect(t.Context(), nil)
		})
		<-collecting
		for i := range 3 {
			group.Go(func() error {
				data := noise(byte(round+i)%5, 300<<10)
				draft := shelf.Begin(noLimit)
				defer draft.Discard()
				if err := draft.Put(t.Context(), "a", fmt.Sprint(round), bytes.NewReader(data)); err != nil {
					return err
				}
				m, err := draft.Commit(t.Context(), nil)
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					want[m.ID] = data
				}
				return err
			})
		}
		group.Go(func() error { return origin.CopyTo(t.Context(), shelf, copied.ID) })
		require.NoError(t, group.Wait())
		want[copied.ID] = noise(0, 300<<10)
		for id, data := range want {
			requireWhole(t, shelf, id, parts{"a": data})
		}
	}
}

func collectStopsAtAnUnreadManifest(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	m := save(t, shelf, parts{"a": noise(1, 100)})
	flaky := &Shelf{folder: hookedFolder{folder: shelf.folder, beforeGet: func(string) error { return ErrUnavailable }}}
	require.ErrorIs(t, flaky.Collect(t.Context(), []string{m.ID}), ErrUnavailable)
	require.ErrorIs(t, shelf.Collect(t.Context(), []string{plantManifest(t, shelf, futureManifest)}), ErrVersion)
	require.Subset(t, objects(t, shelf), chunkNames(m.Parts...))
}

func destroyLeavesNothing(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	require.NoError(t, shelf.Destroy(t.Context()))
	want := parts{"a": noise(1, 1<<20)}
	save(t, shelf, want)
	draft := shelf.Begin(noLimit)
	require.NoError(t, draft.Put(t.Context(), "b", "", strings.NewReader("b")))
	require.NoError(t, shelf.Destroy(t.Context()))
	successor := shelf.Begin(noLimit)
	_, err := draft.Commit(t.Context(), nil)
	require.ErrorIs(t, err, ErrCorrupt)
	require.Empty(t, objects(t, shelf))

	require.NoError(t, successor.Put(t.Context(), "a", "", bytes.NewReader(want["a"])))
	requireWhole(t, shelf, commit(t, successor).ID, want)
}
