package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	firstPause = 100 * time.Millisecond
	maxPause   = 2 * time.Second
)

// isBusy reports whether the daemon turned a request away for now, without acting on it.
func isBusy(err error) bool {
	problem, ok := errors.AsType[*ProblemError](err)
	return ok && (problem.Status == http.StatusTooManyRequests || problem.Status == http.StatusServiceUnavailable)
}

// isLost reports whether the answer went missing, here or at a proxy.
func isLost(err error) bool {
	if problem, ok := errors.AsType[*ProblemError](err); ok {
		return problem.Status == http.StatusBadGateway || problem.Status == http.StatusGatewayTimeout
	}
	return errors.Is(err, errConnectionLost)
}

func isTemporary(err error) bool { return isBusy(err) || isLost(err) }

// retry repeats attempt for up to RetryFor after its first failure. A daemon
// that has answered and then cannot be reached is taken to be restarting.
func (c *Client) retry(ctx context.Context, retryable func(error) bool, attempt func() error) error {
	var deadline time.Time
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		began := time.Now()
		err := attempt()
		_, unreachable := errors.AsType[*UnreachableError](err)
		restarting := unreachable && !deadline.IsZero()
		if err == nil || ctx.Err() != nil || c.opts.RetryFor <= 0 || !retryable(err) && !restarting {
			return err
		}
		// A connection that lasted was waiting on a long cell, so its loss is a new failure.
		if deadline.IsZero() || isLost(err) && time.Since(began) > max(c.opts.RetryFor, maxPause) {
			deadline = time.Now().Add(c.opts.RetryFor)
		}
		left := time.Until(deadline)
		if left <= 0 {
			return fmt.Errorf("gave up after %v: %w", c.opts.RetryFor, err)
		}
		if c.opts.OnRetry != nil {
			c.opts.OnRetry(err)
		}
		wait := pause
		if problem, ok := errors.AsType[*ProblemError](err); ok {
			wait = max(wait, problem.RetryAfter)
		}
		if !sleep(ctx, min(wait, left)) {
			return context.Cause(ctx)
		}
	}
}

// sleep reports whether all of d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
