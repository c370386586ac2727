package session

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestManyCallersShareFewReadsAndGetNoneThatIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		shared := newSharedRead(time.Second, func(ctx context.Context) (time.Time, error) {
			reads++
			began := time.Now()
			pause(ctx, 10*time.Millisecond)
			return began, ctx.Err()
		})
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
				defer cancel()
				_, _ = shared.fresh(ctx) // one who leaves
			})
			callers.Go(func() {
				time.Sleep(time.Duration(i%5) * time.Millisecond)
				asked := time.Now()
				began, err := shared.fresh(t.Context())
				assert.NoError(t, err)
				assert.False(t, began.Before(asked))
			})
			time.Sleep(5 * time.Millisecond)
		}
		callers.Wait()
		assert.LessOrEqual(t, reads, 7)
	})
}
