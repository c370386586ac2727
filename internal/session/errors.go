package session

import (
	"errors"
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Errors that a caller can act on. Each is wrapped with what to do about it.
var (
	ErrNotFound          = errors.New("there is no session with this id")
	ErrExpired           = errors.New("the session has expired")
	ErrHibernated        = errors.New("the session is hibernated")
	ErrExists            = errors.New("a session with that id exists already")
	ErrBusy              = errors.New("the session is in use")
	ErrConflict          = errors.New("the session is live with other settings")
	ErrKeyReused         = errors.New("this idempotency key was used for other code")
	ErrProfileNotAllowed = errors.New("the profile is not allowed")
	ErrQueueFull         = errors.New("too many calls are waiting in this session")
	ErrQueueTimeout      = errors.New("the call waited too long for its turn")
	ErrQuota             = errors.New("the session quota is used up")
	ErrAtCapacity        = errors.New("the daemon has no room for another sandbox")
	ErrSandbox           = errors.New("the sandbox is unavailable")
	ErrDraining          = errors.New("the daemon is shutting down")
	ErrMoved             = errors.New("another replica has taken the session over")
)

// Errors of checkpoints, beside those of package checkpoint.
var (
	ErrCheckpointsOff   = errors.New("checkpoints are turned off")
	ErrCheckpointFailed = errors.New("the checkpoint failed, and the session is as it was")
	ErrNoCheckpoint     = errors.New("the session has no such checkpoint")
	ErrCollected        = errors.New("the state at that point of the conversation is no longer kept")
	ErrMoreAncestors    = errors.New("none of the step's parents is known")
)

// Why a job's context ended, if not for one of the reasons above.
var (
	errInterrupted = errors.New("the call was interrupted")
	errCellTimeout = errors.New("the cell timed out")
)

// abortError ends a job because the session was taken from under it.
type abortError struct {
	cause string // a whole sentence
	// deleted means that no record is left to hold a notice.
	deleted bool
}

func (e *abortError) Error() string { return e.cause }

// Is lets callers with no reply to put the cause in treat it as a missing session.
func (e *abortError) Is(target error) bool {
	return e.deleted && target == ErrNotFound || !e.deleted && target == ErrSandbox
}

// RemoteError means that another replica owns the session.
type RemoteError struct{ Owner store.Replica }

func (e *RemoteError) Error() string { return "the session is owned by the replica at " + e.Owner.URL }

// InvalidError is bad input.
type InvalidError struct {
	Field    string
	Problem  string
	TooLarge bool
}

func (e *InvalidError) Error() string { return e.Field + " " + e.Problem }

func invalid(field, problem string, args ...any) error {
	return &InvalidError{Field: field, Problem: fmt.Sprintf(problem, args...)}
}

func tooLarge(field string, got, limit int, unit string) error {
	return &InvalidError{Field: field, Problem: fmt.Sprintf("has %d %s; the limit is %d", got, unit, limit), TooLarge: true}
}
