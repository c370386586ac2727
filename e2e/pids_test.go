package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestProcessesKilledForRoomGetANotice(t *testing.T) {
	t.Parallel()
	s := startWithoutCheckpoints(t, "--pids", "64").Session(t)
	s.OK(`import os
try:
    while True:
        if (pid := os.fork()) == 0:
            try: os.posix_spawnp("sleep", ["sleep", "3600"], os.environ)
            except OSError: os._exit(1)
            os._exit(0)
        if os.waitpid(pid, 0)[1]: break
except OSError: pass`)

	const told = "the newest background processes were killed"
	assert.Contains(t, harness.Decode[struct{ Notice string }](s.BeginCommand("true").Wait()).Notice, told)
	assert.Contains(t, s.OK("1").Text, told)
	assert.Equal(t, "RETURN VALUE:\n2", s.OK("2").Text)
}
