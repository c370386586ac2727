package session

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

var errAnswered = errors.New("the engine answered")

type slowRuntime struct {
	Runtime
	delay time.Duration
}

func (slowRuntime) Create(context.Context, container.Spec) error { return nil }

func (r slowRuntime) Dial(ctx context.Context, _, _ string) (io.ReadWriteCloser, error) {
	if !pause(ctx, r.delay) {
		return nil, ctx.Err()
	}
	return nil, errAnswered
}

type namedStore struct{ store.Store }

func (namedStore) ID(context.Context) (string, error) { return "store", nil }

func TestANewSandboxWaitsForABusyEngine(t *testing.T) {
	for delay, want := range map[time.Duration]error{30 * time.Second: errAnswered, time.Hour: context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			m := &Manager{config: Config{Runtime: slowRuntime{delay: delay}, Store: namedStore{}}}
			_, err := m.boot(t.Context(), new(store.Sandbox), new(Profile), nil)
			assert.ErrorIs(t, err, want)
		})
	}
}
