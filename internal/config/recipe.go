package config

import (
	"bytes"
	"fmt"

	"github.com/kernelboxd/kernelboxd/images"
)

// Recipe returns what builds the image of a profile that names no ready-made one.
func (c *Config) Recipe(p Profile) (images.Recipe, error) {
	bundle, err := c.ReadCABundle()
	if err != nil {
		return images.Recipe{}, err
	}
	guest, err := images.FindGuest()
	if err != nil {
		return images.Recipe{}, err
	}
	return images.Recipe{Base: p.BaseImage, Pip: p.Pip, Apt: p.Apt, CABundle: bundle, PipIndexURL: c.PipIndexURL, Guest: guest}, nil
}

// ReadCABundle returns the PEM certificates that ca-bundle names, or nil if it is not set.
func (c *Config) ReadCABundle() ([]byte, error) {
	if c.CABundle == "" {
		return nil, nil
	}
	bundle, err := readAtMost(c.CABundle, maxFileBytes)
	switch {
	case err != nil:
		return nil, fmt.Errorf("ca-bundle: %w", err)
	case !bytes.Contains(bundle, []byte("-----BEGIN CERTIFICATE-----")):
		return nil, fmt.Errorf("ca-bundle: %s holds no PEM certificate", c.CABundle)
	}
	return bundle, nil
}
