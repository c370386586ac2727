package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func partsComeBack(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	want := parts{
		"": nil, "one": {1}, "../noise": noise(1, 3<<20), "twin": noise(1, 3<<20),
		"zeros": make([]byte, 8<<20), "<text>": bytes.Repeat([]byte("abc"), 1<<20),
	}
	draft := shelf.Begin(noLimit)
	var group errgroup.Group
	for name, data := range want {
		group.Go(func() error {
			return draft.Put(t.Context(), name, "of "+name, iotest.DataErrReader(bytes.NewReader(data)))
		})
	}
	require.NoError(t, group.Wait())
	require.Error(t, draft.Put(t.Context(), "one", "", strings.NewReader("again")))
	require.Error(t, draft.Put(t.Context(), "\xff", "", strings.NewReader("JSON would rename it")))
	m, err := draft.Commit(t.Context(), json.RawMessage(`{"a":"<b>"}`))
	require.NoError(t, err)
	require.ErrorIs(t, draft.Put(t.Context(), "late", "", strings.NewReader("")), errFinished)
	require.EqualValues(t, 17<<20+1, m.Bytes)
	require.InDelta(t, 3<<20, m.StoredBytes, 10<<10)

	again, err := shelfAt(t, location).Manifest(t.Context(), m.ID)
	require.NoError(t, err)
	require.Equal(t, m, again)
	requireWhole(t, shelf, m.ID, want)

	part, _ := m.Part("../noise")
	r := shelf.Read(t.Context(), part)
	defer r.Close()
	var got bytes.Buffer
	_, err = io.CopyN(&got, r, 100)
	require.NoError(t, err)
	n, err := r.(io.WriterTo).WriteTo(&got)
	require.NoError(t, err)
	require.Equal(t, part.Size-100, n)
	require.True(t, bytes.Equal(want["../noise"], got.Bytes()))

	draft = shelf.Begin(noLimit)
	require.NoError(t, draft.Reuse(part))
	reused := commit(t, draft)
	require.Equal(t, []Part{part}, reused.Parts)
	require.Zero(t, reused.StoredBytes)
	one, another := save(t, shelf, nil), save(t, shelf, nil)
	require.NotEqual(t, one.ID, another.ID)
}

func smallChangesStoreLittle(t *testing.T, location string) {
	const size = 200_000_000
	shelf := shelfAt(t, location)
	store := func(r io.Reader) (*Manifest, []byte) {
		sum := sha256.New()
		draft := shelf.Begin(noLimit)
		require.NoError(t, draft.Put(t.Context(), "frame", "", io.TeeReader(r, sum)))
		return commit(t, draft), sum.Sum(nil)
	}
	first, _ := store(io.LimitReader(noiseStream(1), size))
	source := noiseStream(1)
	second, want := store(io.MultiReader(
		strings.NewReader("a longer header"), io.LimitReader(source, size/2),
		strings.NewReader("one more row"), io.LimitReader(source, size/2), strings.NewReader("a tail")))
	t.Logf("stored %d bytes, then %d", first.StoredBytes, second.StoredBytes)
	require.Less(t, second.StoredBytes, first.StoredBytes/100)

	r := shelf.Read(t.Context(), second.Parts[0])
	defer r.Close()
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	require.NoError(t, err)
	require.Equal(t, want, sum.Sum(nil))
}

func shelvesShareNothing(t *testing.T, location string) {
	store := open(t, location)
	elsewhere, err := Open(location, "another")
	require.NoError(t, err)
	var last *Manifest
	for _, shelf := range []*Shelf{
		store.Shelf("a", "bc"), store.Shelf("ab", "c"), store.Shelf("", ""), store.Shelf("..", "../\x00\xff"),
		store.Shelf("a", strings.Repeat("long", 1000)), elsewhere.Shelf("a", "bc"),
	} {
		if last != nil {
			_, err := shelf.Manifest(t.Context(), last.ID)
			require.ErrorIs(t, err, ErrCorrupt)
			draft := shelf.Begin(noLimit)
			require.ErrorIs(t, draft.Reuse(last.Parts[0]), ErrCorrupt)
			draft.Discard()
		}
		last = save(t, shelf, parts{"a": noise(1, 100)})
		require.EqualValues(t, 101, last.StoredBytes)
	}
}

func theLimitCoversAllParts(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	earlier := save(t, shelf, parts{"old": noise(1, 1<<20)})
	draft := shelf.Begin(2 << 20)
	require.ErrorIs(t, draft.Put(t.Context(), "endless", "", noiseStream(2)), ErrTooLarge)
	require.NoError(t, draft.Reuse(earlier.Parts[0]))
	require.NoError(t, draft.Put(t.Context(), "fits", "", bytes.NewReader(noise(3, 1<<20))))
	require.ErrorIs(t, draft.Put(t.Context(), "straw", "", strings.NewReader("x")), ErrTooLarge)
	require.EqualValues(t, 2<<20, commit(t, draft).Bytes)

	draft = shelf.Begin(1<<20 - 1)
	defer draft.Discard()
	require.ErrorIs(t, draft.Reuse(earlier.Parts[0]), ErrTooLarge)
}

func aFailedPutCostsOnlyItsPart(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	draft := shelf.Begin(noLimit)
	for _, failure := range []error{io.ErrClosedPipe, io.ErrUnexpectedEOF, fmt.Errorf("cut: %w", io.EOF)} {
		r := io.MultiReader(bytes.NewReader(noise(1, 2<<20+5)), iotest.ErrReader(failure))
		require.ErrorIs(t, draft.Put(t.Context(), "a", "", r), failure)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, draft.Put(ended, "a", "", noiseStream(1)), context.Canceled)
	want := parts{"a": noise(1, 1<<20)}
	require.NoError(t, draft.Put(t.Context(), "a", "", bytes.NewReader(want["a"])))
	m := commit(t, draft)
	require.InDelta(t, 1<<20, m.StoredBytes, 10)
	requireWhole(t, shelf, m.ID, want)
}

func forksAreIndependent(t *testing.T, location string) {
	store := open(t, location)
	parent := store.Shelf("tenant", "parent")
	want := parts{"a": noise(1, 2<<20), "b": []byte("b")}
	save(t, parent, parts{"private": noise(2, 100)})
	m := save(t, parent, want)
	forks := []*Shelf{store.Shelf("tenant", "near"), shelfAt(t, location), shelfAt(t, t.TempDir())}
	for _, fork := range slices.Concat(forks, forks, []*Shelf{parent}) {
		require.NoError(t, parent.CopyTo(t.Context(), fork, m.ID))
	}

	require.NoError(t, parent.folder.remove(t.Context(), chunkNames(m.Parts...)[:1]))
	unlucky := store.Shelf("tenant", "unlucky")
	require.ErrorIs(t, parent.CopyTo(t.Context(), unlucky, m.ID), ErrCorrupt)
	require.NotContains(t, objects(t, unlucky), m.ID+manifestSuffix)

	require.NoError(t, parent.Destroy(t.Context()))
	for _, fork := range forks {
		require.ElementsMatch(t, namesOf(m), objects(t, fork))
		requireWhole(t, fork, m.ID, want)
	}
}

func TestAForgottenDraftLetsGo(t *testing.T) {
	require.NoError(t, shelfAt(t, t.TempDir()).Begin(noLimit).Put(t.Context(), "a", "", strings.NewReader("a")))
	require.Eventually(t, func() bool {
		runtime.GC()
		return activeShelves() == 0
	}, time.Minute, time.Millisecond)
}
