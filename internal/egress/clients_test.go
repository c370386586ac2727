package egress

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each client shows a different part of a refusal.
func TestRealClientsShowTheRefusal(t *testing.T) {
	const page = "://files.test/simple/"
	python := func(code string) []string { return []string{"python3", "-c", code} }
	for name, c := range map[string]struct {
		command  []string
		attempts int
	}{
		"pip":       {strings.Fields("python3 -m pip download --no-cache-dir --index-url https" + page + " anything"), 2},
		"requests":  {python("from pip._vendor import requests; requests.get('https" + page + "')"), 1},
		"urllib":    {python("from urllib.request import urlopen; urlopen('https" + page + "')"), 1},
		"urllib/80": {python("from urllib.request import urlopen; urlopen('http" + page + "')"), 1},
		"curl/80":   {strings.Fields("curl -q -sS http" + page), 1},
		"curl -i":   {strings.Fields("curl -q -sS -i https" + page), 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, []string{"pypi"})
			proxy := "http://" + w.proxyAddr()
			cmd := exec.CommandContext(t.Context(), c.command[0], c.command[1:]...)
			cmd.Dir = t.TempDir()
			cmd.Env = []string{
				"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "http_proxy=" + proxy, "https_proxy=" + proxy,
				"PIP_CONFIG_FILE=" + os.DevNull, "PIP_RETRIES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1",
			}
			output, err := cmd.CombinedOutput()
			require.Contains(t, string(output), "the operator has not allowed access to files.test", "exit: %v", err)
			require.Len(t, w.noted(&w.refused), c.attempts)
		})
	}
}
