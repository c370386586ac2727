package config

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const keyFileName = "api-key"

// KeyPath returns the file that holds the generated key.
func (c *Config) KeyPath() string { return filepath.Join(c.DataDir, keyFileName) }

// OperatorKey returns the key that was set, or else the one in the data
// directory, which it generates on first use. It never returns an empty key.
func (c *Config) OperatorKey() (string, error) {
	if c.APIKey != "" {
		return c.APIKey, nil
	}
	path := c.KeyPath()
	key, err := readKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := generateKey(path); err != nil {
			return "", fmt.Errorf("generate the API key: %w", err)
		}
		key, err = readKey(path)
	}
	if err != nil {
		return "", err
	}
	for _, t := range c.Tenants {
		if slices.Contains(t.Keys, key) {
			return "", fmt.Errorf("the tenant %q has the operator's key, which is in %s; give it one of its own", t.Name, path)
		}
	}
	return key, nil
}

// LocalKey returns the key that a daemon generated in dataDir. An empty dataDir
// means the one that a daemon started in this environment would use. The error
// matches fs.ErrNotExist if there is no key.
func LocalKey(dataDir string) (string, error) {
	if dataDir == "" {
		dataDir = strongest("data-dir", fromEnv())
	}
	dataDir, err := optional(absolutePath)(dataDir)
	if err == nil && dataDir == "" {
		dataDir, err = defaultDataDir()
	}
	if err != nil {
		return "", err
	}
	return readKey(filepath.Join(dataDir, keyFileName))
}

func defaultDataDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "kernelboxd"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no default data directory (%w); set --data-dir", err)
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "kernelboxd"))
}

func readKey(path string) (string, error) {
	data, err := readAtMost(path, 4*kib)
	if err != nil {
		return "", fmt.Errorf("read the API key: %w", err)
	}
	key, err := apiKey(string(data))
	if err != nil {
		return "", fmt.Errorf("the key in %s %w; remove the file to have a new one generated", path, err)
	}
	return key, nil
}

// readKeys reads a file with a key on each line.
func readKeys(path string) ([]string, error) {
	data, err := readAtMost(path, mib)
	if err != nil {
		return nil, err
	}
	var keys []string
	for i, line := range strings.Split(string(data), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		key, err := apiKey(line)
		if err != nil {
			return nil, fmt.Errorf("line %d of %s %w", i+1, path, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// generateKey links a finished file into place, so that no reader sees part of
// a key, and daemons that start together agree on one.
func generateKey(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(dir, "."+keyFileName+"-*") // mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())

	secret := make([]byte, 32)
	rand.Read(secret)
	_, err = tmp.WriteString(hex.EncodeToString(secret) + "\n")
	if err := errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := os.Link(tmp.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(tmp.Name(), path) // some shared folders have no hard links
}
