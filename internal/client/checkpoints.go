package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// saveTimeout is the daemon's own bound on saving or loading, after the wait for a turn.
const saveTimeout = callTimeout + 10*time.Minute

// Checkpoint is the part of a checkpoint's description that the command line shows.
type Checkpoint struct {
	ID        string    `json:"id"`
	Kind      string    `json:"kind"`
	CreatedAt time.Time `json:"created_at"`
	Execution int64     `json:"execution"`
	Bytes     int64     `json:"bytes"`
	Skipped   []struct {
		Name   string `json:"name"`
		Reason string `json:"reason"`
	} `json:"skipped"`
	Raw json.RawMessage `json:"-"` // all of it, as it was sent
}

// UnmarshalJSON keeps the text in Raw.
func (c *Checkpoint) UnmarshalJSON(data []byte) error {
	type fields Checkpoint
	c.Raw = append(json.RawMessage{}, data...)
	return json.Unmarshal(data, (*fields)(c))
}

// Checkpoint saves a session's variables and files.
func (c *Client) Checkpoint(ctx context.Context, thread string) (Checkpoint, error) {
	var taken Checkpoint
	err := c.postState(ctx, thread, "/checkpoints", isTemporary, nil, &taken)
	return taken, err
}

// Checkpoints lists a session's checkpoints, oldest first.
func (c *Client) Checkpoints(ctx context.Context, thread string) ([]Checkpoint, error) {
	path, err := sessionPath(thread)
	if err != nil {
		return nil, err
	}
	var list struct {
		Checkpoints []Checkpoint `json:"checkpoints"`
	}
	err = c.call(ctx, http.MethodGet, path+"/checkpoints", &list)
	return list.Checkpoints, err
}

// Restore puts a session back to a checkpoint. It is not sent again after a
// lost connection, as a second restore could take back newer cells.
func (c *Client) Restore(ctx context.Context, thread, checkpoint string) error {
	return c.postState(ctx, thread, "/restore", isBusy, map[string]string{"checkpoint": checkpoint}, &Session{})
}

// Fork makes a session from a checkpoint of another, or from its present state if checkpoint is empty.
func (c *Client) Fork(ctx context.Context, thread, to, checkpoint string) error {
	if _, err := sessionPath(to); err != nil {
		return err
	}
	return c.postState(ctx, thread, "/fork", isBusy, map[string]string{"to": to, "checkpoint": checkpoint}, &Session{})
}

// Hibernate saves a session and frees its sandbox.
func (c *Client) Hibernate(ctx context.Context, thread string) error {
	return c.postState(ctx, thread, "/hibernate", isTemporary, nil, &Session{})
}

func (c *Client) postState(ctx context.Context, thread, action string, retryable func(error) bool, in, out any) error {
	path, err := sessionPath(thread)
	if err != nil {
		return err
	}
	return c.retry(ctx, retryable, func() error {
		ctx, cancel := context.WithTimeoutCause(ctx, saveTimeout, fmt.Errorf("the daemon at %s did not answer in %v", c.opts.URL, saveTimeout))
		defer cancel()
		return c.sendJSON(ctx, http.MethodPost, path+action, in, out)
	})
}
