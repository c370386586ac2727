// Package testbed gives tests a real sandbox image on the real engine.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/images"
)

const buildTimeout = 15 * time.Minute

// Image returns the tag of the default sandbox image, with the guest and the
// launcher of this checkout. It builds what is missing.
func Image(t testing.TB) string {
	t.Helper()
	tag, err := image()
	require.NoError(t, err, "`make setup` provides the engine and the base image")
	return tag
}

// Recipe returns what [Image] is built from, for tests that vary it.
func Recipe(t testing.TB) (images.Recipe, images.BuildOptions) {
	t.Helper()
	b, err := prepare()
	require.NoError(t, err)
	return b.recipe, b.options
}

type build struct {
	recipe  images.Recipe
	options images.BuildOptions
}

var image = sync.OnceValues(func() (string, error) {
	b, err := prepare()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), buildTimeout)
	defer cancel()
	return images.Ensure(ctx, b.recipe, b.options)
})

func checkout() (string, error) {
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(gomod))), nil
}

var prepare = sync.OnceValues(func() (build, error) {
	root, err := checkout()
	if err != nil {
		return build{}, err
	}
	if out, err := exec.Command("make", "-C", root, "guest").CombinedOutput(); err != nil {
		return build{}, fmt.Errorf("make guest: %w\n%s", err, out)
	}
	setting, err := settings(root)
	if err != nil {
		return build{}, err
	}
	b := build{
		recipe: images.Recipe{
			Base:        setting("KERNELBOX_BASE_IMAGE"),
			PipIndexURL: setting("KERNELBOX_PIP_INDEX_URL"),
			Guest:       filepath.Join(root, "bin", "kernelbox-guest"),
		},
		options: images.BuildOptions{Network: setting("KERNELBOX_BUILD_NETWORK")},
	}
	if path := setting("KERNELBOX_CA_BUNDLE"); path != "" {
		b.recipe.CABundle, err = os.ReadFile(path)
	}
	return b, err
})

// settings looks in the environment and then at what `make setup` recorded, so
// that a plain `go test` works too.
func settings(root string) (func(name string) string, error) {
	recorded, err := os.ReadFile(filepath.Join(root, ".cache", "env"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return func(name string) string {
		if value := os.Getenv(name); value != "" {
			return value
		}
		for line := range strings.Lines(string(recorded)) {
			if value, ok := strings.CutPrefix(line, name+"="); ok {
				return strings.TrimSpace(value)
			}
		}
		return ""
	}, nil
}
