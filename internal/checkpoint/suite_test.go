package checkpoint

import (
	"bytes"
	"crypto/rand"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint/s3test"
)

const noLimit = 1 << 40

// suite is what both backends promise. Each test gets an empty location.
var suite = map[string]func(t *testing.T, location string){
	"PartsComeBack":                    partsComeBack,
	"SmallChangesStoreLittle":          smallChangesStoreLittle,
	"ShelvesShareNothing":              shelvesShareNothing,
	"TheLimitCoversAllParts":           theLimitCoversAllParts,
	"AFailedPutCostsOnlyItsPart":       aFailedPutCostsOnlyItsPart,
	"ForksAreIndependent":              forksAreIndependent,
	"ADamagedChunkIsFoundAndReplaced":  aDamagedChunkIsFoundAndReplaced,
	"ADraftNoticesALostChunk":          aDraftNoticesALostChunk,
	"BadManifestsAreRefused":           badManifestsAreRefused,
	"CollectLeavesOnlyWhatIsKept":      collectLeavesOnlyWhatIsKept,
	"CollectSparesWhatIsInUse":         collectSparesWhatIsInUse,
	"CollectSparesACommitThatItMissed": collectSparesACommitThatItMissed,
	"CollectRacesDraftsAndCopies":      collectRacesDraftsAndCopies,
	"CollectStopsAtAnUnreadManifest":   collectStopsAtAnUnreadManifest,
	"DestroyLeavesNothing":             destroyLeavesNothing,
	"StraysAreTheShelvesOfNoSession":   straysAreTheShelvesOfNoSession,
	"FormatOneOpens":                   formatOneOpens,
}

func runSuite(t *testing.T, location func(*testing.T) string) {
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			test(t, location(t))
			require.Zero(t, activeShelves(), "an idle shelf holds memory")
		})
	}
}

func TestDirectory(t *testing.T) {
	runSuite(t, (*testing.T).TempDir)

	t.Run("IsPrivateAndPingLeavesNothing", func(t *testing.T) {
		location := filepath.Join(t.TempDir(), "new")
		require.NoError(t, open(t, location).Ping(t.Context()))
		info, err := os.Stat(location)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
		require.NoError(t, os.Remove(filepath.Join(location, "test")))
	})

	t.Run("AMissingRootIsNotCorruption", func(t *testing.T) {
		location := t.TempDir()
		store := open(t, location)
		requireUnavailableAfter(t, store, func() { require.NoError(t, os.RemoveAll(location)) })
	})
}

func TestS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	runSuite(t, func(*testing.T) string { return server.URL(rand.Text()) })

	t.Run("PingLeavesNothing", func(t *testing.T) {
		require.NoError(t, open(t, server.URL("pinged")).Ping(t.Context()))
		for object := range server.Client.ListObjectsIter(t.Context(), s3test.Bucket, minio.ListObjectsOptions{Prefix: "pinged/", Recursive: true}) {
			require.Fail(t, "left behind", "%s %v", object.Key, object.Err)
		}
	})

	t.Run("AWrongKeyIsNotCorruption", func(t *testing.T) {
		m := save(t, shelfAt(t, server.URL("keyed")), nil)
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		require.ErrorIs(t, open(t, server.URL("keyed")).Ping(t.Context()), ErrUnavailable)
		_, err := shelfAt(t, server.URL("keyed")).Manifest(t.Context(), m.ID)
		require.ErrorIs(t, err, ErrUnavailable)
	})

	t.Run("AnOutageIsNotCorruption", func(t *testing.T) {
		requireUnavailableAfter(t, open(t, server.URL("outage")), server.Kill)
		open(t, server.URL("outage"))
	})
}

func requireUnavailableAfter(t *testing.T, store *Store, outage func()) {
	shelf := store.Shelf("tenant", "session")
	m := save(t, shelf, parts{"a": noise(1, 100)})
	outage()
	_, err := shelf.Manifest(t.Context(), m.ID)
	require.ErrorIs(t, err, ErrUnavailable)
	_, err = read(t, shelf, m.Parts[0])
	require.ErrorIs(t, err, ErrUnavailable)
	draft := shelf.Begin(noLimit)
	defer draft.Discard()
	require.ErrorIs(t, draft.Put(t.Context(), "a", "", strings.NewReader("a")), ErrUnavailable)
	require.ErrorIs(t, draft.Reuse(m.Parts[0]), ErrUnavailable)
	require.ErrorIs(t, shelf.Collect(t.Context(), nil), ErrUnavailable)
	require.ErrorIs(t, store.Ping(t.Context()), ErrUnavailable)
}

func TestOpenRefusesBadLocations(t *testing.T) {
	const local = "endpoint=http://127.0.0.1:1"
	for _, location := range []string{
		"", "gs://bucket", "s3://?" + local, "s3://key:hunter2@bucket?" + local, "s3://bucket?regoin=x&" + local,
		"s3://bucket?iam=maybe&" + local, "s3://bucket?endpoint=ftp://127.0.0.1", "s3://bucket?" + local + "/path",
		"s3://bucket?endpoint=http://key:hunter2@127.0.0.1:1", filepath.Join(os.DevNull, "x"),
	} {
		_, err := Open(location, "test")
		require.Error(t, err, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := Open(t.TempDir(), "..")
	require.Error(t, err)
}

func TestTheMetadataServiceIsOptIn(t *testing.T) {
	for iam, want := range map[string]int{"": 2, "false": 2, "true": 3} {
		providers, err := credentialProviders(iam)
		require.NoError(t, err)
		require.Len(t, providers, want)
	}
}

type parts map[string][]byte

func open(t *testing.T, location string) *Store {
	t.Helper()
	store, err := Open(location, "test")
	require.NoError(t, err)
	return store
}

// shelfAt shares no value with the shelves that it returned before.
func shelfAt(t *testing.T, location string) *Shelf {
	return open(t, location).Shelf("tenant", "session")
}

func noiseStream(seed byte) io.Reader { return mathrand.NewChaCha8([32]byte{seed}) }

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = io.ReadFull(noiseStream(seed), data)
	return data
}

func save(t *testing.T, shelf *Shelf, content parts) *Manifest {
	t.Helper()
	draft := shelf.Begin(noLimit)
	for name, data := range content {
		require.NoError(t, draft.Put(t.Context(), name, "of "+name, bytes.NewReader(data)))
	}
	return commit(t, draft)
}

func commit(t *testing.T, draft *Draft) *Manifest {
	t.Helper()
	m, err := draft.Commit(t.Context(), nil)
	require.NoError(t, err)
	return m
}

func read(t *testing.T, shelf *Shelf, part Part) ([]byte, error) {
	r := shelf.Read(t.Context(), part)
	defer r.Close()
	return io.ReadAll(r)
}

func requireWhole(t *testing.T, shelf *Shelf, id string, want parts) {
	t.Helper()
	m, err := shelf.Manifest(t.Context(), id)
	require.NoError(t, err)
	require.Len(t, m.Parts, len(want))
	for name, data := range want {
		part, ok := m.Part(name)
		require.True(t, ok, name)
		got, err := read(t, shelf, part)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, got), "part %q differs", name)
	}
}

func objects(t *testing.T, shelf *Shelf) []string {
	t.Helper()
	names, err := shelf.folder.list(t.Context())
	require.NoError(t, err)
	return names
}

// plant writes an object behind the shelf's back. A file is changed in place.
func plant(t *testing.T, shelf *Shelf, name string, data []byte) {
	t.Helper()
	if dir, ok := shelf.folder.(directory); ok {
		require.NoError(t, os.MkdirAll(string(dir), 0o700))
		require.NoError(t, os.WriteFile(dir.path(name), data, 0o600))
		return
	}
	require.NoError(t, shelf.folder.begin().put(t.Context(), name, data))
}

func activeShelves() int {
	active.mu.Lock()
	defer active.mu.Unlock()
	return len(active.shelves)
}
