package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// maxVariablesBytes is far more than our launcher sends, and bounds what a forged answer decodes to.
const maxVariablesBytes = 1 << 20

// Variables lists what the cells have defined.
type Variables struct {
	Variables []Variable `json:"variables" nullable:"false"`
	Truncated bool       `json:"truncated"`
}

// Variable describes a value without showing it.
type Variable struct {
	Name  string  `json:"name"`
	Type  string  `json:"type"`
	Size  *int64  `json:"size,omitempty" doc:"Its length, if it has one."`
	Shape []int64 `json:"shape,omitempty" doc:"Of an array or a dataframe."`
}

// Variables waits for its turn with the kernel.
func (h *Handle) Variables(ctx context.Context, step *Step) (Variables, error) {
	s := h.session
	if err := step.Validate(); err != nil {
		return Variables{}, err
	}
	defer s.use()()
	if _, err := h.awake(ctx); err != nil {
		return Variables{}, err
	}
	if err := h.place(ctx, step, Options{}, false); err != nil {
		return Variables{}, err
	}
	var answer json.RawMessage
	err := s.inTurn(ctx, func(ctx context.Context) error {
		box, err := h.awake(ctx)
		if err != nil {
			return err
		}
		k, err := s.kernelOf(ctx, box)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errStuck)
		defer cancel()
		if err := askLauncher(ctx, k, map[string]string{"op": "variables"}, &answer); err != nil {
			if errors.Is(err, errStuck) {
				box.setKernel(nil) // the next job connects anew, which proves the kernel or replaces it
			}
			return sandboxError("list the variables", err)
		}
		return nil
	})
	if err != nil {
		return Variables{}, err
	}
	variables := Variables{Variables: []Variable{}}
	if len(answer) > maxVariablesBytes || json.Unmarshal(answer, &variables) != nil {
		return Variables{}, fmt.Errorf("%w: its list of variables cannot be read", ErrSandbox)
	}
	return variables, nil
}
