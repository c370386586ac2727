package session

import "context"

// lock is a semaphore whose waiters can give up.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		if ctx.Err() == nil {
			return nil
		}
		l.release()
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func (l lock) release() { <-l }
