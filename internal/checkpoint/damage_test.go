package checkpoint

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func aDamagedChunkIsFoundAndReplaced(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	want := parts{"a": noise(1, 2<<20)}
	m := save(t, shelf, want)
	part := m.Parts[0]
	victim := part.Chunks[2]
	good, err := shelf.folder.get(t.Context(), victim.name(), nil, maxObject)
	require.NoError(t, err)
	flipped := bytes.Clone(good)
	flipped[100] ^= 1
	for name, object := range map[string][]byte{
		"missing": nil, "empty": {}, "a flipped bit": flipped, "cut short": good[:len(good)-1], "too long": make([]byte, 3<<20),
		"an unknown codec": append([]byte{9}, good[1:]...), "not zstd": append([]byte{codecZstd}, good[1:]...),
		"expands too far": encoder().EncodeAll(make([]byte, 32<<20), []byte{codecZstd}),
	} {
		t.Run(name, func(t *testing.T) {
			if object == nil {
				require.NoError(t, shelf.folder.remove(t.Context(), []string{victim.name()}))
			} else {
				plant(t, shelf, victim.name(), object)
			}
			got, err := read(t, shelf, part)
			require.ErrorIs(t, err, ErrCorrupt)
			require.True(t, bytes.Equal(want["a"][:part.Chunks[0].Size+part.Chunks[1].Size], got), "gave unverified bytes")

			draft := shelf.Begin(noLimit)
			require.ErrorIs(t, draft.Reuse(part), ErrCorrupt)
			require.NoError(t, draft.Put(t.Context(), "a", "", bytes.NewReader(want["a"])))
			require.EqualValues(t, len(good), commit(t, draft).StoredBytes)
			requireWhole(t, shelf, m.ID, want)
		})
	}

	wrongSize := Part{Size: 1, Chunks: []Chunk{{Hash: victim.Hash, Size: 1}}}
	_, err = read(t, shelf, wrongSize)
	require.ErrorIs(t, err, ErrCorrupt)
	requireWhole(t, shelf, m.ID, want)
}

func TestDecompressionIsBounded(t *testing.T) {
	content := make([]byte, maxChunk+1)
	_, ok := unpack(encoder().EncodeAll(content, []byte{codecZstd}), chunkOf(content).Hash, new(buffer))
	require.False(t, ok)
}

func aDraftNoticesALostChunk(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	part := save(t, shelf, parts{"a": []byte("a")}).Parts[0]
	plant(t, shelf, part.Chunks[0].name(), []byte("rot"))
	draft := shelf.Begin(noLimit)
	require.NoError(t, draft.Reuse(part))
	_, err := read(t, shelf, part)
	require.ErrorIs(t, err, ErrCorrupt)
	_, err = draft.Commit(t.Context(), nil)
	require.ErrorIs(t, err, ErrCorrupt)
}

func plantManifest(t *testing.T, shelf *Shelf, text string) (id string) {
	id = idOf([]byte(text))
	plant(t, shelf, id+manifestSuffix, []byte(text))
	return id
}

const futureManifest = `{"parts":{"another":"shape"},"version":2}`

func badManifestsAreRefused(t *testing.T, location string) {
	shelf := shelfAt(t, location)
	altered := save(t, shelf, nil).ID
	plant(t, shelf, altered+manifestSuffix, []byte(`{"version":1}`))
	withChunk := func(hash string, size int) string {
		return plantManifest(t, shelf, fmt.Sprintf(`{"version":1,"parts":[{"size":1,"chunks":[{"sha256":%q,"size":%d}]}]}`, hash, size))
	}
	for _, id := range []string{
		altered, "", "../" + altered[3:], strings.Repeat("a", idLength), plantManifest(t, shelf, "{"), plantManifest(t, shelf, "{}"),
		withChunk("0/../"+strings.Repeat("0", 59), 1), withChunk(strings.Repeat("0", 64), 2),
	} {
		_, err := shelf.Manifest(t.Context(), id)
		require.ErrorIs(t, err, ErrCorrupt, id)
	}
	_, err := shelf.Manifest(t.Context(), plantManifest(t, shelf, futureManifest))
	require.ErrorIs(t, err, ErrVersion)
}

// formatOneOpens reads what the first release wrote. Never change the fixture.
func formatOneOpens(t *testing.T, location string) {
	const id = "bhmgjllhfdzoo4h5s7se3hvd"
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, os.DirFS(filepath.Join("testdata", "format1"))))
	want := parts{"empty": nil, "raw": []byte("too short to shrink"), "zstd": bytes.Repeat([]byte("format one\n"), 200_000)}
	requireWhole(t, shelfAt(t, root), id, want)

	shelf := shelfAt(t, location)
	require.NoError(t, shelfAt(t, root).CopyTo(t.Context(), shelf, id))
	require.NoError(t, shelf.Collect(t.Context(), []string{id}))
	requireWhole(t, shelf, id, want)
	m, err := shelf.Manifest(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, 1, m.Version)
	require.EqualValues(t, 2_200_019, m.Bytes)
	require.Equal(t, "of raw", m.Parts[1].Fingerprint)
	require.JSONEq(t, `{"note":"format 1"}`, string(m.Meta))
}
