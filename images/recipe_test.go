package images

import (
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeGuest(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), guestName)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func pemBlock(kind, content string) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(content)})
}

func TestTagDependsOnWhatIsInTheImageAndNothingElse(t *testing.T) {
	guest, cert := writeGuest(t, "one"), pemBlock("CERTIFICATE", "a")
	seen := map[string]bool{}
	for _, alike := range [][]Recipe{
		{{Guest: guest}, {Guest: writeGuest(t, "one"), Base: "python:3.12-slim", Pip: []string{}}},
		{{Guest: writeGuest(t, "two")}},
		{{Guest: guest, Base: "ubuntu:24.04"}},
		{{Guest: guest, Pip: []string{"git"}}},
		{{Guest: guest, Apt: []string{"git"}}},
		{{Guest: guest, Apt: []string{"g++", "libc6:arm64", "git=1:2.39.5-0+deb12u2", "git/bookworm"}}},
		{{Guest: guest, CABundle: cert}, {Guest: guest, CABundle: append(pemBlock("PRIVATE KEY", "k"), cert...)}},
		{{Guest: guest, PipIndexURL: "https://u:old@a.test/"}, {Guest: guest, PipIndexURL: "https://u:new@a.test/"}},
		{{Guest: guest, PipIndexURL: "https://b.test/"}},
	} {
		first, err := alike[0].Tag()
		require.NoError(t, err)
		last, err := alike[len(alike)-1].Tag()
		require.NoError(t, err)
		assert.Regexp(t, `^kernelboxd-sandbox:[0-9a-f]{16}$`, first)
		assert.Equal(t, first, last)
		assert.False(t, seen[first], "%+v", alike[0])
		seen[first] = true
	}
}

func TestBadRecipeIsRefusedByName(t *testing.T) {
	for want, recipes := range map[string][]Recipe{
		"base image":    {{Base: "a\nRUN true"}, {Base: "Two Words"}},
		"pip package":   {{Pip: []string{""}}, {Pip: []string{" --user"}}, {Pip: []string{"a\nb"}}},
		"apt package":   {{Apt: []string{"-y"}}, {Apt: []string{"git; true"}}, {Apt: []string{"bash-"}}},
		"CA bundle":     {{CABundle: []byte("not PEM")}},
		"pip index URL": {{PipIndexURL: "a.test/simple"}, {PipIndexURL: "https://u:secret%@a.test"}},
	} {
		for _, r := range recipes {
			r.Guest = writeGuest(t, "")
			_, err := r.Tag()
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "secret")
		}
	}
	_, err := Recipe{Guest: filepath.Join(t.TempDir(), "missing")}.Tag()
	assert.ErrorContains(t, err, "guest binary")
}

func TestTheWholeLauncherIsEmbedded(t *testing.T) {
	err := filepath.WalkDir("launcher/kernelbox_launcher", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".py") {
			_, err = embedded.ReadFile(filepath.ToSlash(path))
		}
		return err
	})
	assert.NoError(t, err)
}

func TestGuestIsFoundThroughASymlink(t *testing.T) {
	guest, err := filepath.EvalSymlinks(writeGuest(t, ""))
	require.NoError(t, err)
	daemon, link := filepath.Join(filepath.Dir(guest), "kernelboxd"), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.WriteFile(daemon, nil, 0o600))
	require.NoError(t, os.Symlink(daemon, link))

	found, err := guestBeside(link)
	require.NoError(t, err)
	assert.Equal(t, guest, found)

	require.NoError(t, os.Remove(guest))
	_, err = guestBeside(link)
	assert.ErrorContains(t, err, "make build")
}

func TestBuildLogIsPlainAndItsTailIsBounded(t *testing.T) {
	var out strings.Builder
	log := newBuildLog(&out)
	err := log.follow(strings.NewReader(`
		{"status":"Downloading","progress":"[=> ]","id":"a1"} {"status":"Pull complete","id":"a1"}
		{"stream":"Step 1"} {"stream":"\n ---> 0123\n"} {"aux":{"ID":"x"}}
		{"stream":"\u001b[91mat https://u:sec"} {"stream":"ret@a.test\r\n\u001b[0m"}
		{"stream":"no newline"} {"errorDetail":{"message":"code 1"}}`))
	assert.EqualError(t, err, "code 1")
	assert.Equal(t, "Pull complete a1\nStep 1\nat https://****@a.test\nno newline\n", out.String())

	log.write(strings.Repeat(strings.Repeat("x", 1<<16)+"\n", 100) + "last\n")
	assert.Less(t, len(log.tail()), tailLines*maxLineBytes)
	assert.True(t, strings.HasSuffix(log.tail(), "x...\nlast"))
}
