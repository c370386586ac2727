package session

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
)

func TestEachExitOfAKernelHasItsOwnDeath(t *testing.T) {
	for death, exit := range map[string]*guest.Exit{
		"sandbox_lost": nil,
		"restart":      {Killed: guest.StopRestart},
		"disk":         {Killed: guest.StopDisk},
		"pids":         {Killed: guest.StopPIDs},
		"unstoppable":  {Killed: guest.StopTimeout},
		"memory":       {OOM: true},
		"signal":       {Signal: "SIGSEGV"},
		"exit":         {Code: 3},
	} {
		assert.Equal(t, death, deathOf(exitCause(exit, "", container.Limits{})))
	}
}
