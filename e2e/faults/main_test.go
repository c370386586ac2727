// Package faults tests replicas that share Redis and an engine, while their parts fail.
package faults

import (
	"os"
	"testing"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
