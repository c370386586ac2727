package doctor

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/config"
)

func checkpointFinding(t *testing.T, dataDir, location string) (finding Finding) {
	cfg := &config.Config{DataDir: dataDir, CheckpointStore: location, Deployment: "d"}
	c := &checkup{Options: Options{Config: cfg, Report: func(f Finding) { finding = f }}}
	c.checkCheckpoints(t.Context())
	return finding
}

func TestCheckpointDirectory(t *testing.T) {
	data := t.TempDir()
	assert.Equal(t, Warn, checkpointFinding(t, data, "off").Verdict)
	assert.Contains(t, checkpointFinding(t, data, "").Detail, "will be made")
	assert.NoDirExists(t, filepath.Join(data, "checkpoints"))

	require.NoError(t, os.MkdirAll(filepath.Join(data, "checkpoints", "d"), 0o700))
	assert.Contains(t, checkpointFinding(t, data, "").Detail, "can be written to")

	file := filepath.Join(data, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	assert.Equal(t, Fail, checkpointFinding(t, data, file).Verdict)
}

func TestCheckpointBucketThatRefuses(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer server.Close()
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	finding := checkpointFinding(t, t.TempDir(), "s3://bucket/prefix?endpoint="+server.URL)
	assert.Equal(t, Fail, finding.Verdict)
	assert.Contains(t, finding.Detail, "Access Denied")
}
