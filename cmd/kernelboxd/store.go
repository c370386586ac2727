package main

import (
	"fmt"
	"os"

	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/boltstore"
	"github.com/kernelboxd/kernelboxd/internal/store/redisstore"
)

// openStore opens Redis if a URL is set, and otherwise the embedded store.
func openStore(cfg *config.Config) (store.Store, error) {
	if cfg.RedisURL != "" {
		bundle, err := cfg.ReadCABundle()
		if err != nil {
			return nil, err
		}
		return redisstore.Open(cfg.RedisURL, cfg.Deployment, bundle)
	}
	if err := os.MkdirAll(cfg.DataDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	return boltstore.Open(cfg.StorePath())
}
