package boltstore

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var fixtureDir = flag.String("write-fixture", "", "a new `folder` in which to keep a fixture of the current format")

// The fixture is what a killed daemon left: a file, and a journal to replay.
func TestFormatVersion1StillOpens(t *testing.T) {
	unzipped, err := gzip.NewReader(bytes.NewReader(read(t, "testdata/v1/store.db.gz")))
	require.NoError(t, err)
	file, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	s := restore(t, file, read(t, "testdata/v1/store.db.journal"))
	storetest.CheckFixtureV1(t, s, string(read(t, "testdata/v1/id")))
}

func TestFixtureCanBeWritten(t *testing.T) {
	path := tempPath(t)
	s := openManual(t, path, time.Now)
	storetest.WriteFixture(t, s, func() { require.NoError(t, s.tick()) })
	file, journal := read(t, path), read(t, path+".journal")
	storetest.CheckFixtureV1(t, restore(t, file, journal), s.id)
	if *fixtureDir == "" {
		return
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write(file)
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	require.NoError(t, os.Mkdir(*fixtureDir, 0o755), "a released fixture is never rewritten")
	for name, data := range map[string][]byte{"store.db.gz": zipped.Bytes(), "store.db.journal": journal, "id": []byte(s.id)} {
		require.NoError(t, os.WriteFile(filepath.Join(*fixtureDir, name), data, 0o644))
	}
}
