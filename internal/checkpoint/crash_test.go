package checkpoint

import (
	"bufio"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const victimEnv = "CHECKPOINT_TEST_VICTIM"

// TestAKilledWriterLeavesOnlyWholeCheckpoints runs itself as the writer.
func TestAKilledWriterLeavesOnlyWholeCheckpoints(t *testing.T) {
	if os.Getenv(victimEnv) != "" {
		writeUntilKilled(t, shelfAt(t, "."))
	}
	self, err := os.Executable()
	require.NoError(t, err)
	location := t.TempDir()
	shelf := shelfAt(t, location)
	for range 15 {
		victim := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
		victim.Dir, victim.Env = location, append(os.Environ(), victimEnv+"=1")
		output, err := victim.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, victim.Start())
		lines := bufio.NewScanner(output)
		require.True(t, lines.Scan())
		time.AfterFunc(mathrand.N(50*time.Millisecond), func() { _ = victim.Process.Kill() })
		last := lines.Text()
		for lines.Scan() {
			last = lines.Text()
		}
		require.ErrorContains(t, victim.Wait(), "killed")

		manifests, _, err := shelf.inventory(t.Context())
		require.NoError(t, err)
		require.Contains(t, manifests, last+manifestSuffix)
		for _, name := range manifests {
			m, err := shelf.Manifest(t.Context(), strings.TrimSuffix(name, manifestSuffix))
			require.NoError(t, err)
			_, err = read(t, shelf, m.Parts[0])
			require.NoError(t, err)
		}
	}
}

func writeUntilKilled(t *testing.T, shelf *Shelf) {
	for seed := byte(0); ; seed++ {
		m := save(t, shelf, parts{"a": noise(seed, 1<<20)})
		fmt.Println(m.ID)
		require.NoError(t, shelf.Collect(t.Context(), []string{m.ID}))
	}
}
