package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// retryAfterSeconds is short because most overload here passes in about that time.
const retryAfterSeconds = 1

// Problem is an RFC 9457 problem document, and an error.
type Problem struct { //nolint:errname // the RFC's name for it
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code" doc:"Stable; act on this."`
	Detail string `json:"detail" doc:"What happened and what to do, for a person."`
}

// NewProblem formats the detail as [fmt.Sprintf] does.
func NewProblem(status int, code, detail string, args ...any) *Problem {
	return &Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(detail, args...)}
}

// Invalid refuses a request. The detail names the field.
func Invalid(detail string, args ...any) *Problem {
	return NewProblem(http.StatusUnprocessableEntity, "invalid_request", detail, args...)
}

// TooLarge refuses input that is past a limit.
func TooLarge(what string, limit int64) *Problem {
	return NewProblem(http.StatusRequestEntityTooLarge, "too_large", "%s is over the limit of %d bytes.", what, limit)
}

func (p *Problem) Error() string { return p.Detail }

// isFailure leaves out 502, which is how the E2B SDKs are told that a sandbox is gone.
func (p *Problem) isFailure() bool {
	return p.Status >= http.StatusInternalServerError && p.Status != http.StatusBadGateway
}

// Write sends the problem as the whole response.
func (p *Problem) Write(w http.ResponseWriter) { p.WriteAs(w, p) }

// WriteAs sends a document that extends the problem.
func (p *Problem) WriteAs(w http.ResponseWriter, document any) {
	switch p.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, p.Status, "application/problem+json", document)
}

var sessionErrors = []struct {
	err    error
	status int
	code   string
	advice string
}{
	{session.ErrNotFound, http.StatusNotFound, "session_not_found", "Running a cell creates one."},
	{session.ErrExpired, http.StatusConflict, "session_expired", "Running a cell starts it afresh."},
	{session.ErrHibernated, http.StatusConflict, "session_hibernated", "A cell, a command or a file call wakes it."},
	{session.ErrExists, http.StatusConflict, "session_exists", "Delete it first, or choose another id."},
	{session.ErrBusy, http.StatusConflict, "session_busy", "Wait for its commands and transfers to end."},
	{session.ErrCheckpointsOff, http.StatusConflict, "checkpoints_disabled", "The operator sets --checkpoint-store."},
	{session.ErrNoCheckpoint, http.StatusNotFound, "checkpoint_not_found", "Old ones are collected."},
	{session.ErrCollected, http.StatusGone, "checkpoint_collected", ""},
	{session.ErrMoreAncestors, http.StatusConflict, "more_ancestors_needed", "Send more of them."},
	{checkpoint.ErrTooLarge, http.StatusRequestEntityTooLarge, "checkpoint_too_large", ""},
	{session.ErrCheckpointFailed, http.StatusConflict, "checkpoint_failed", ""},
	{session.ErrConflict, http.StatusConflict, "session_conflict", ""},
	{session.ErrKeyReused, http.StatusConflict, "idempotency_conflict", ""},
	{session.ErrProfileNotAllowed, http.StatusForbidden, "profile_not_allowed", ""},
	{session.ErrQueueFull, http.StatusTooManyRequests, "queue_full", ""},
	{session.ErrQueueTimeout, http.StatusTooManyRequests, "queue_timeout", ""},
	{session.ErrQuota, http.StatusTooManyRequests, "quota_exceeded", ""},
	{session.ErrAtCapacity, http.StatusServiceUnavailable, "at_capacity", ""},
	{session.ErrDraining, http.StatusServiceUnavailable, "draining", "Sessions are kept; try again."},
	{session.ErrMoved, http.StatusServiceUnavailable, "owner_unavailable", "Try again."},
	{session.ErrSandbox, http.StatusServiceUnavailable, "sandbox_unavailable", `If this goes on, run "kernelboxd doctor".`},
}

// The causes of these name the operator's paths and hosts, so they go only to the log.
var backendProblems = []struct {
	err     error
	problem *Problem
}{
	{container.ErrUnavailable, NewProblem(http.StatusServiceUnavailable, "engine_unavailable", "The container engine or cluster is not answering. "+nothingRemoved)},
	{checkpoint.ErrUnavailable, NewProblem(http.StatusServiceUnavailable, "checkpoint_store_unavailable", "The checkpoint store is not answering. "+nothingRemoved)},
	{checkpoint.ErrFull, NewProblem(http.StatusInsufficientStorage, "disk_full", "The checkpoint store is full. The session and its earlier checkpoints are as they were.")},
	{checkpoint.ErrCorrupt, NewProblem(http.StatusConflict, "checkpoint_corrupt", "The checkpoint is damaged, and the session is as it was. Choose another.")},
	{checkpoint.ErrVersion, NewProblem(http.StatusConflict, "checkpoint_corrupt", "A later release wrote the checkpoint. Upgrade this daemon.")},
}

const nothingRemoved = "Nothing was removed, and service resumes when it is back."

var guestStatuses = map[string]int{
	guest.CodeFileNotFound:      http.StatusNotFound,
	guest.CodeUnknownCommand:    http.StatusNotFound,
	guest.CodePermissionDenied:  http.StatusForbidden,
	guest.CodeIsDirectory:       http.StatusConflict,
	guest.CodeNotDirectory:      http.StatusConflict,
	guest.CodeDirectoryNotEmpty: http.StatusConflict,
	guest.CodeNotRegularFile:    http.StatusConflict,
	guest.CodeSymlinkLoop:       http.StatusConflict,
	guest.CodeInvalidPath:       http.StatusUnprocessableEntity,
	guest.CodeInvalidRequest:    http.StatusUnprocessableEntity,
	guest.CodeUploadIncomplete:  http.StatusBadRequest,
	guest.CodeDiskFull:          http.StatusInsufficientStorage,
	guest.CodeTooLarge:          http.StatusRequestEntityTooLarge,
	guest.CodeTooManyCommands:   http.StatusTooManyRequests,
}

// ProblemOf is the one place where an error becomes what a caller is told. What
// only the operator should see goes to the log.
func (s *Server) ProblemOf(r *http.Request, err error) *Problem {
	problem := classify(err)
	if r.Context().Err() != nil && problem.Status == http.StatusInternalServerError {
		return NewProblem(http.StatusBadRequest, "upload_incomplete", "The connection was closed before the call had ended.")
	}
	if r.Context().Err() != nil && errors.Is(err, context.Canceled) {
		return problem // the caller's leaving caused it
	}
	s.noteProblem(r, problem)
	if problem.isFailure() && problem.Status != http.StatusInsufficientStorage {
		s.Log.Warn("request failed", "request_id", RequestID(r), "route", r.Pattern, "code", problem.Code, "err", err)
	}
	return problem
}

func classify(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	if invalid, ok := errors.AsType[*session.InvalidError](err); ok {
		if invalid.TooLarge {
			return NewProblem(http.StatusRequestEntityTooLarge, "too_large", "%s.", invalid)
		}
		return Invalid("%s.", invalid)
	}
	if down, ok := errors.AsType[*store.UnavailableError](err); ok {
		return NewProblem(http.StatusServiceUnavailable, "store_unavailable",
			"%s, the session store, is not answering. "+nothingRemoved, capitalized(down.Backend))
	}
	for _, known := range backendProblems {
		if errors.Is(err, known.err) {
			return known.problem
		}
	}
	for _, known := range sessionErrors {
		if errors.Is(err, known.err) {
			return NewProblem(known.status, known.code, "%s", strings.TrimSpace(sentence(err)+" "+known.advice))
		}
	}
	if refusal, ok := errors.AsType[*guest.Error](err); ok {
		if status, known := guestStatuses[refusal.Code]; known {
			return NewProblem(status, refusal.Code, "%s", refusal.Message)
		}
		return NewProblem(http.StatusServiceUnavailable, "sandbox_unavailable", "The sandbox could not do it: %s", refusal.Message)
	}
	return NewProblem(http.StatusInternalServerError, "internal_error", "The daemon failed. Its log has the cause.")
}

func sentence(err error) string {
	return capitalized(strings.TrimSuffix(err.Error(), ".")) + "."
}

func capitalized(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:]
}
