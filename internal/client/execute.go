package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// cancelGrace is how long a cancelled call waits for its reply.
	cancelGrace      = 15 * time.Second
	interruptTimeout = 5 * time.Second
	interruptEvery   = 250 * time.Millisecond
)

// Cell is code to run. Zero values leave the choice to the daemon.
type Cell struct {
	Code           string      `json:"code"`
	Language       string      `json:"language,omitempty"`
	TimeoutSeconds float64     `json:"timeout,omitempty"`
	MaxOutputChars int         `json:"max_output_chars,omitempty"`
	Observe        bool        `json:"observe,omitempty"`
	IdempotencyKey string      `json:"idempotency_key"` // random if empty
	Session        SessionSpec `json:"session,omitzero"`
}

// SessionSpec describes the session that a cell needs.
type SessionSpec struct {
	Profile string `json:"profile"`
}

// Reply is a cell's outcome.
type Reply struct {
	Status string          `json:"status"`
	Text   string          `json:"text"`
	Raw    json.RawMessage `json:"-"` // all of it, as it was sent
}

// Execute runs a cell at most once, however often it has to ask. When ctx ends
// it interrupts that cell, and returns its reply if one comes soon.
func (c *Client) Execute(ctx context.Context, thread string, cell Cell) (Reply, error) {
	path, err := sessionPath(thread)
	if err != nil {
		return Reply{}, err
	}
	if !utf8.ValidString(cell.Code) {
		return Reply{}, errors.New("the code is not UTF-8 text")
	}
	if ctx.Err() != nil {
		return Reply{}, context.Cause(ctx)
	}
	if cell.IdempotencyKey == "" {
		cell.IdempotencyKey = rand.Text()
	}

	var reply Reply
	lost := false
	err = c.retry(ctx, isTemporary, func() error {
		err := c.executeOnce(ctx, path, cell, &reply.Raw)
		lost = lost || isLost(err)
		return err
	})
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return Reply{}, c.abandon(ctx, path, cell.IdempotencyKey)
	case lost:
		return Reply{}, fmt.Errorf("the code may have run, under the idempotency key %s: %w", cell.IdempotencyKey, err)
	default:
		return Reply{}, err
	}
	if json.Unmarshal(reply.Raw, &reply) != nil || reply.Status == "" {
		return Reply{}, c.strangerError()
	}
	return reply, nil
}

// executeOnce keeps its request open after ctx ends, since hanging up would not
// stop a cell that has a key, and the reply holds the output so far.
func (c *Client) executeOnce(ctx context.Context, path string, cell Cell, reply *json.RawMessage) error {
	var canceller sync.WaitGroup
	defer canceller.Wait()
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()

	canceller.Go(func() {
		select {
		case <-call.Done():
		case <-ctx.Done():
			c.interruptUntilDone(call, path, cell.IdempotencyKey)
			hangUp()
		}
	})
	return c.sendJSON(call, http.MethodPost, path+"/execute", cell, reply)
}

// interruptUntilDone repeats itself because an interrupt can overtake the call it is for.
func (c *Client) interruptUntilDone(call context.Context, path, key string) {
	ctx, cancel := context.WithTimeout(call, cancelGrace)
	defer cancel()
	for {
		if found, _ := c.interrupt(ctx, path, key); found { // abandon reports a lasting failure
			<-ctx.Done()
			return
		}
		if !sleep(ctx, interruptEvery) {
			return
		}
	}
}

// abandon interrupts a call that ended with no reply, and explains the outcome.
func (c *Client) abandon(ended context.Context, path, key string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), interruptTimeout)
	defer cancel()
	if _, err := c.interrupt(ctx, path, key); err != nil && !HasCode(err, "session_not_found") {
		return fmt.Errorf("could not cancel the code, which may still be running: %w", err)
	}
	return context.Cause(ended)
}

func (c *Client) interrupt(ctx context.Context, path, key string) (found bool, err error) {
	var reply struct {
		Interrupted bool `json:"interrupted"`
	}
	err = c.sendJSON(ctx, http.MethodPost, path+"/interrupt", map[string]string{"idempotency_key": key}, &reply)
	return reply.Interrupted, err
}
