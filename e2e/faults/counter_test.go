package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

const (
	// hangUpAfter is how long a client waits for one replica before it tries another.
	hangUpAfter = 3 * time.Second
	retryDelay  = 100 * time.Millisecond
)

var errTryAgain = errors.New("no answer")

// counter is a client that increments one thread's counter, through any replica.
type counter struct {
	thread   string
	spared   bool // no fault touches its sandbox
	random   *rand.Rand
	replicas []*replica
	witness  *witness

	mu      sync.Mutex
	calls   []call
	retries int
	err     error // why it gave up
}

// run increments until stop is closed, and once more, which shows what the last faults cost.
func (c *counter) run(ctx context.Context, stop <-chan struct{}) {
	var requests []harness.JSON
	var err error
	for last := false; !last && err == nil; {
		select {
		case <-stop:
			last = true
		case <-time.After(c.upTo(100 * time.Millisecond)):
		}
		key := fmt.Sprint(c.thread, len(requests))
		requests = append(requests, harness.JSON{
			"code": c.witness.cell(c.thread, key, c.upTo(100*time.Millisecond)), "idempotency_key": key,
			"timeout": 3600, "checkpoint": c.random.IntN(10) == 0,
		})
		if err = c.execute(ctx, requests[len(requests)-1]); err != nil || last {
			break
		}
		switch dice := c.random.IntN(50); {
		case dice < 10:
			err = c.execute(ctx, requests[max(0, len(requests)-1-c.random.IntN(5))])
		case dice < 12:
			time.Sleep(time.Second) // quiet enough for a background checkpoint
		case dice < 13:
			_, _ = c.post(ctx, "/hibernate", nil) // whether or not it works, nothing may be lost
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
}

func (c *counter) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(limit)))
}

// execute repeats a request until it has a reply.
func (c *counter) execute(ctx context.Context, request harness.JSON) error {
	answered := call{key: request["idempotency_key"].(string)}
	body, err := c.post(ctx, "/execute", request)
	for ; errors.Is(err, errTryAgain) && ctx.Err() == nil; body, err = c.post(ctx, "/execute", request) {
		c.mu.Lock()
		c.retries++
		c.mu.Unlock()
		time.Sleep(retryDelay)
	}
	if err == nil {
		err = json.Unmarshal(body, &answered.Reply)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", answered.key, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls, answered)
	return nil
}

// post leaves the choice of replica unseeded, so that the number of retries does not change the work.
func (c *counter) post(ctx context.Context, route string, body harness.JSON) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, hangUpAfter)
	defer cancel()
	content, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	to := c.replicas[rand.IntN(len(c.replicas))]
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL()+"/v1/sessions/"+c.thread+route, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+to.Key)
	response, err := harness.HTTP.Do(request)
	if err == nil {
		defer response.Body.Close()
		content, err = io.ReadAll(response.Body)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errTryAgain, err)
	case response.StatusCode == http.StatusServiceUnavailable:
		return nil, fmt.Errorf("%w: %s", errTryAgain, content)
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s: %s", response.Status, content)
	}
	return content, nil
}

func (c *counter) history() (history, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return history{spared: c.spared, calls: slices.Clone(c.calls)}, c.err
}
