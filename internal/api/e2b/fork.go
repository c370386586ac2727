package e2b

import (
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	maxForks    = 20 // of one call, as in the SDKs
	forksAtOnce = 4
)

// forkResult has one of its fields: each fork starts or fails on its own.
type forkResult struct {
	Sandbox *connection `json:"sandbox,omitempty"`
	Error   *failure    `json:"error,omitempty"`
}

func (s service) fork(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	request := struct {
		Timeout *float64 `json:"timeout"`
		Count   int      `json:"count"`
	}{Count: 1}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	if request.Count < 1 || request.Count > maxForks {
		return api.Invalid("count must be from 1 to %d, not %d.", maxForks, request.Count)
	}
	length, err := timeoutOf(request.Timeout)
	if err != nil {
		return err
	}
	checkpoint, err := h.CheckpointTerm(r.Context())
	if err != nil {
		return err
	}
	results := make([]forkResult, request.Count)
	var forks errgroup.Group
	forks.SetLimit(forksAtOnce)
	for i := range results {
		forks.Go(func() error {
			if info, err := h.ForkTerm(r.Context(), newID(), checkpoint, length); err != nil {
				results[i].Error = new(failureOf(s.controlProblem(r, err)))
			} else {
				results[i].Sandbox = new(connectionTo(&info))
			}
			return nil
		})
	}
	_ = forks.Wait() // each error is in its result
	return writeCreated(w, results)
}
