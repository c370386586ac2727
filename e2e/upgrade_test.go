package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

var dataFixture = flag.String("write-fixture", "", "a new `folder` in which to keep a data directory of the current formats")

const (
	fixtureThread = "kept/日本"
	fixtureCell   = `
import os
rows = {'a': [1, 2.5, 'three']}; alias = rows['a']; numbers = (n for n in alias)
os.makedirs('in/empty'); os.symlink('a.txt', 'in/link'); os.environ['SET'] = 'by a cell'
with open('in/a.txt', 'w') as f: f.write('one')
del f; os.chmod('in/a.txt', 0o640); print('done')`
)

// copyData copies a stopped daemon's data, whose names hold its deployment's.
func copyData(t *testing.T, fromDir, fromDeployment, toDir, toDeployment string) {
	t.Helper()
	require.NoError(t, os.CopyFS(filepath.Join(toDir, "checkpoints", toDeployment), os.DirFS(filepath.Join(fromDir, "checkpoints", fromDeployment))))
	records, err := os.ReadFile(filepath.Join(fromDir, fromDeployment+".db"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(toDir, toDeployment+".db"), records, 0o600))
}

func checkKeptSession(t *testing.T, d *harness.Daemon) {
	t.Helper()
	s := d.Client(t).Thread(fixtureThread)
	info := s.Info()
	assert.Equal(t, []any{"hibernated", map[string]string{"user": "7"}}, []any{info.Status, info.Labels})
	history := harness.Decode[struct{ Executions []struct{ Code, Text string } }](s.Get(s.Path("/executions")))
	assert.Equal(t, []struct{ Code, Text string }{{fixtureCell, "STDOUT:\ndone"}}, history.Executions)

	reply := s.OK("rows, alias is rows['a'], os.environ['SET'], os.environ['GIVEN']")
	assert.Equal(t, "({'a': [1, 2.5, 'three']}, True, 'by a cell', 'at the start')", reply.Result)
	assert.Contains(t, reply.Text, "Not restored: numbers (")
	assert.Equal(t, "one640\na.txt\nempty\nlink\n", s.Command("cat in/link; stat -c %a in/a.txt; ls in").Output)
}

// Each layer has a fixture of its own. This one is all of them together, as a release left them.
func TestASessionStoredInFormat1StillWakes(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, "--retention=0")
	d.Stop(t)
	require.NoError(t, os.RemoveAll(d.DataDir))
	copyData(t, "testdata/format1", "fixture", d.DataDir, d.Deployment)
	d.Resume(t)
	checkKeptSession(t, d)
}

func TestADataDirectoryCanBeKept(t *testing.T) {
	t.Parallel()
	d := harness.Start(t)
	s := d.Client(t).Thread(fixtureThread)
	s.OK(fixtureCell, harness.JSON{"session": harness.JSON{"labels": harness.JSON{"user": "7"}, "env": harness.JSON{"GIVEN": "at the start"}}})
	s.Post("/hibernate", nil).Want(http.StatusOK)
	d.Stop(t)
	if *dataFixture != "" {
		copyData(t, d.DataDir, d.Deployment, *dataFixture, "fixture")
	}
	d.Resume(t)
	checkKeptSession(t, d)
}
