package boltstore

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

var (
	key  = store.Key{Tenant: "acme", Thread: "t1"}
	self = store.Replica{ID: "self"}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "store.db") }

func mustOpen(t testing.TB, path string) *Store {
	t.Helper()
	s, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// openManual opens a store that commits only when the test calls tick.
func openManual(t *testing.T, path string, now func() time.Time) *Store {
	t.Helper()
	s, err := open(path, now)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// save writes the session's nth execution.
func save(t *testing.T, s *Store, n int64, receipts ...store.Receipt) error {
	t.Helper()
	lease, err := s.Acquire(t.Context(), key, self)
	require.NoError(t, err)
	return s.Save(t.Context(), lease, store.Update{
		Record:     store.Record{Key: key, Executions: n},
		Executions: []store.Execution{{Number: n}},
		Receipts:   receipts,
	})
}

// latest returns the last execution saved, of which record and history must agree.
func latest(t *testing.T, s *Store) int64 {
	t.Helper()
	record, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	executions, err := s.Executions(t.Context(), key, record.Executions-1, 10)
	require.NoError(t, err)
	require.Equal(t, []store.Execution{{Number: record.Executions}}, executions)
	return record.Executions
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// restore opens a store from the contents of its two files.
func restore(t *testing.T, file, journal []byte) *Store {
	t.Helper()
	path := tempPath(t)
	require.NoError(t, os.WriteFile(path, file, 0o600))
	require.NoError(t, os.WriteFile(path+".journal", journal, 0o600))
	return mustOpen(t, path)
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return mustOpen(t, tempPath(t)) })
}

func TestContractWithConstantCommits(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		s := mustOpen(t, tempPath(t))
		s.wg.Go(func() {
			for t.Context().Err() == nil && s.tick() == nil {
				time.Sleep(time.Millisecond)
			}
		})
		return s
	})
}

func BenchmarkSave(b *testing.B) { storetest.BenchmarkSave(b, mustOpen(b, tempPath(b))) }

func TestFilesArePrivateAndLocked(t *testing.T) {
	path := tempPath(t)
	first := mustOpen(t, path)
	for _, name := range []string{path, path + ".journal"} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
	require.NoError(t, save(t, first, 1))
	_, err := Open(path)
	require.ErrorContains(t, err, path+": another kernelboxd is using it")

	require.NoError(t, first.Close())
	require.ErrorIs(t, save(t, first, 2), errClosed)
	second := mustOpen(t, path)
	require.Equal(t, first.id, second.id)
	require.EqualValues(t, 1, latest(t, second))
}

func TestLaterFormatIsRefusedUntouched(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, mustOpen(t, path).Close())
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), encodeInt(store.FormatVersion+1))
	}))
	require.NoError(t, db.Close())
	before := read(t, path)

	_, err = Open(path)
	require.ErrorAs(t, err, new(*store.VersionError))
	require.Equal(t, before, read(t, path))
}

func TestEpochsRiseThoughTheClockGoesBack(t *testing.T) {
	path, last := tempPath(t), int64(0)
	for year := 2030; year > 2027; year-- {
		s := openManual(t, path, func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) })
		for range 3 {
			lease, err := s.Acquire(t.Context(), key, self)
			require.NoError(t, err)
			require.Greater(t, lease.Epoch, last)
			last, s.epoch = lease.Epoch, s.epochCeiling // as if the block were used up
		}
		require.NoError(t, s.Close())
	}
}

func TestKillLosesNoSave(t *testing.T) {
	const pathVariable = "BOLTSTORE_TEST_VICTIM"
	if path := os.Getenv(pathVariable); path != "" {
		s := mustOpen(t, path)
		for n := int64(1); ; n++ {
			require.NoError(t, save(t, s, n))
			if n%100 == 0 {
				go s.tick() //nolint:errcheck // Puts commits in the way of the kill.
			}
			fmt.Println(n)
		}
	}
	for _, killAfter := range []int64{1, 101, 350} {
		path := tempPath(t)
		victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillLosesNoSave$")
		victim.Env = append(os.Environ(), pathVariable+"="+path)
		stdout, err := victim.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, victim.Start())
		var saved int64
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			saved, err = strconv.ParseInt(lines.Text(), 10, 64)
			require.NoError(t, err)
			if saved == killAfter {
				require.NoError(t, victim.Process.Kill())
			}
		}
		require.ErrorContains(t, victim.Wait(), "killed")
		require.GreaterOrEqual(t, latest(t, mustOpen(t, path)), saved)
	}
}

func TestPowerCutKeepsWholeUpdatesInOrder(t *testing.T) {
	path := tempPath(t)
	s := openManual(t, path, time.Now)
	require.NoError(t, save(t, s, 1))
	stale := read(t, path+".journal")
	require.NoError(t, save(t, s, 2))
	require.NoError(t, s.tick())
	for n := range int64(3) {
		require.NoError(t, save(t, s, n+3))
	}
	file, journal := read(t, path), read(t, path+".journal")
	lines := bytes.SplitAfter(journal, []byte("\n"))

	for name, c := range map[string]struct {
		journal []byte
		want    int64
	}{
		"whole":       {journal, 5},
		"lost":        {nil, 2},
		"torn":        {journal[:len(journal)-9], 4},
		"zeroed":      {bytes.Replace(journal, lines[1][20:60], make([]byte, 40), 1), 3},
		"gap":         {bytes.Replace(journal, lines[1], nil, 1), 3},
		"not cleared": {stale, 2},
	} {
		require.Equal(t, c.want, latest(t, restore(t, file, c.journal)), name)
	}
	_, err := restore(t, nil, stale).Get(t.Context(), key)
	require.ErrorIs(t, err, store.ErrNotFound, "a new store ignores the old one's journal")
}

func TestFailedWriteChangesNothing(t *testing.T) {
	path := tempPath(t)
	s := openManual(t, path, time.Now)
	require.NoError(t, save(t, s, 1))
	writable := s.journal.file
	readOnly, err := os.Open(path + ".journal")
	require.NoError(t, err)
	defer readOnly.Close()

	s.journal.file = readOnly
	require.ErrorAs(t, save(t, s, 2), new(*store.UnavailableError))
	require.EqualValues(t, 1, latest(t, s))
	require.Error(t, s.tick())

	s.journal.file = writable
	require.NoError(t, save(t, s, 3))
	require.EqualValues(t, 3, latest(t, restore(t, read(t, path), read(t, path+".journal"))))
}

func TestFullDiskIsReportedAndLosesNothing(t *testing.T) {
	s := openManual(t, tempPath(t), time.Now)
	s.db.MaxSize = 1
	require.NoError(t, save(t, s, 1, store.Receipt{Fingerprint: string(make([]byte, 100_000)), ExpiresAt: time.Now().Add(time.Hour)}))
	require.Error(t, s.tick())
	require.ErrorAs(t, save(t, s, 2), new(*store.UnavailableError))
	require.EqualValues(t, 1, latest(t, s))

	s.db.MaxSize = 0
	require.NoError(t, save(t, s, 2))
	require.EqualValues(t, 2, latest(t, s))
}

func TestExpiredReceiptsAreRemovedInBatches(t *testing.T) {
	now := time.Now()
	s := openManual(t, tempPath(t), func() time.Time { return now })
	receipts := []store.Receipt{{Key: "kept", ExpiresAt: now.Add(time.Hour)}}
	for i := range sweepBatch + 10 {
		receipts = append(receipts, store.Receipt{Key: strconv.Itoa(i), ExpiresAt: now.Add(time.Minute)})
	}
	require.NoError(t, save(t, s, 1, receipts...))
	now = now.Add(2 * time.Minute)
	for _, want := range []int{11, 1, 1} {
		require.NoError(t, s.tick())
		require.NoError(t, s.db.View(func(tx *bolt.Tx) error {
			require.Len(t, keysUnder(tx.Bucket([]byte("receipts")), nil), want)
			require.Len(t, keysUnder(tx.Bucket([]byte("expiries")), nil), want)
			return nil
		}))
	}
}

func TestWritesReachTheFileUnprompted(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, save(t, mustOpen(t, path), 1))
	require.Eventually(t, func() bool {
		info, err := os.Stat(path + ".journal")
		return err == nil && info.Size() == 0
	}, storetest.Patience, 10*time.Millisecond)
	require.EqualValues(t, 1, latest(t, restore(t, read(t, path), nil)))
}
