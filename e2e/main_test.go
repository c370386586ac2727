// Package e2e tests the real daemon from outside, with real containers and a real Redis.
package e2e

import (
	"os"
	"testing"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
