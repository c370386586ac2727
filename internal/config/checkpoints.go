package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
)

const checkpointsOff = "off"

func checkpointLocation(text string) (string, error) {
	if text != checkpointsOff && !strings.HasPrefix(text, "s3://") && !filepath.IsAbs(text) {
		return "", errors.New("must be an absolute directory, s3://BUCKET/PREFIX, or off")
	}
	return text, nil
}

// OpenCheckpoints returns nil if they are turned off.
func (c *Config) OpenCheckpoints() (*checkpoint.Store, error) {
	if c.CheckpointStore == checkpointsOff {
		return nil, nil //nolint:nilnil // off is no failure
	}
	opened, err := checkpoint.Open(cmp.Or(c.CheckpointStore, filepath.Join(c.DataDir, "checkpoints")), c.Deployment)
	if err != nil {
		return nil, fmt.Errorf("checkpoint-store: %w", err)
	}
	return opened, nil
}
