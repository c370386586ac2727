package e2e

import (
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

// withBoundedMemory fails if the daemon's peak grows by 64 MiB during the work.
func withBoundedMemory(t *testing.T, work func(*harness.Session)) {
	t.Helper()
	d := harness.StartWith(t, harness.Options{Plain: true, Env: noCheckpoints})
	s := plantState(d.Session(t))
	before := d.PeakMemory(t)
	work(s)
	growth := d.PeakMemory(t) - before
	t.Logf("the daemon's peak memory grew by %d MiB", growth>>20)
	assert.Less(t, growth, int64(64<<20))
	assertUntouched(s)
}

func TestFloodsLeaveTheDaemonSmall(t *testing.T) {
	t.Parallel()
	omitted := regexp.MustCompile(`\[\.\.\. (\d+) characters omitted`)
	withBoundedMemory(t, func(s *harness.Session) {
		for code, total := range map[string]int{
			`for _ in range(300): print("w" * 2**20)`: 300 << 20,
			`"w" * 10**8`: 1e8,
		} {
			reply := s.OK(code, noTimeout)
			assert.True(t, reply.Truncated)
			assert.True(t, strings.HasSuffix(reply.Text, saysTruncated))
			assert.LessOrEqual(t, len(reply.Text), 10_000)
			assert.LessOrEqual(t, len(reply.Stdout)+len(reply.Result), 1<<20)
			marker := omitted.FindStringSubmatch(reply.Text)
			require.NotNil(t, marker, reply.Text)
			count, err := strconv.Atoi(marker[1])
			require.NoError(t, err)
			assert.InDelta(t, total, count+strings.Count(reply.Text, "w"), 310, "shown and omitted, but for line ends")
		}
	})
}

func TestGibibyteFileLeavesTheDaemonSmall(t *testing.T) {
	t.Parallel()
	const size = 1 << 30
	withBoundedMemory(t, func(s *harness.Session) {
		sent, received := crc32.NewIEEE(), crc32.NewIEEE()
		transferFile(s, http.MethodPut, io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), io.Discard)
		assert.EqualValues(t, size, transferFile(s, http.MethodGet, nil, received))
		assert.Equal(t, sent.Sum32(), received.Sum32())
	})
}

// transferFile streams both ways, and has more patience than a call of ordinary size needs.
func transferFile(s *harness.Session, method string, from io.Reader, to io.Writer) int64 {
	s.T.Helper()
	client := *harness.HTTP
	client.Timeout *= 4
	response, err := client.Do(s.NewRequest(method, s.FilePath("big.bin"), from))
	require.NoError(s.T, err)
	defer response.Body.Close()
	require.Equal(s.T, http.StatusOK, response.StatusCode)
	n, err := io.Copy(to, response.Body)
	require.NoError(s.T, err)
	return n
}
