package docker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container/internal/contract"
	"github.com/kernelboxd/kernelboxd/internal/testbed"
)

func TestContract(t *testing.T) {
	contract.Test(t, contract.Subject[*Runtime]{
		New:   func(t *testing.T) *Runtime { return newRuntime(t, Options{}) },
		Image: testbed.Image(t),
		Kill: func(t *testing.T, r *Runtime, id string) {
			require.NoError(t, r.engine.ContainerKill(t.Context(), r.containerName(id), "KILL"))
		},
	})
}
