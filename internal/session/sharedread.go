package session

import (
	"context"
	"time"
)

// sharedRead lets any number of callers ask a backend the same question at the cost of one.
type sharedRead[T any] struct {
	spacing time.Duration // between the starts of two reads
	read    func(context.Context) (T, error)

	turn    lock // guards the rest
	triedAt time.Time
	asOf    time.Time // when the read began that gave these
	value   T
	err     error
}

func newSharedRead[T any](spacing time.Duration, read func(context.Context) (T, error)) *sharedRead[T] {
	return &sharedRead[T]{spacing: spacing, read: read, turn: newLock()}
}

// fresh returns the outcome of a read that began no earlier than the call.
func (r *sharedRead[T]) fresh(ctx context.Context) (value T, err error) {
	asked := time.Now()
	if err := r.turn.acquire(ctx); err != nil {
		return value, err
	}
	defer r.turn.release()
	if !r.asOf.Before(asked) {
		return r.value, r.err
	}
	if !pause(ctx, time.Until(r.triedAt.Add(r.spacing))) {
		return value, context.Cause(ctx)
	}
	r.triedAt = time.Now()
	if value, err = r.read(ctx); ctx.Err() == nil { // one caller's leaving is no answer for the others
		r.asOf, r.value, r.err = r.triedAt, value, err
	}
	return value, err
}
