package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Session is the part of a session's description that the command line shows.
type Session struct {
	ID         string            `json:"id"`
	Status     string            `json:"status"`
	Profile    string            `json:"profile"`
	Labels     map[string]string `json:"labels"`
	LastUsedAt time.Time         `json:"last_used_at"`
	Raw        json.RawMessage   `json:"-"` // all of it, as it was sent
}

// Sessions lists, over as many pages as it takes, the sessions that have all of
// the key=value labels and, unless it is empty, the status.
func (c *Client) Sessions(ctx context.Context, labels []string, status string) ([]Session, error) {
	query := url.Values{"label": labels}
	if status != "" {
		query.Set("status", status)
	}
	var sessions []Session
	for {
		var page struct {
			Sessions   []json.RawMessage `json:"sessions"`
			NextCursor string            `json:"next_cursor"`
		}
		if err := c.call(ctx, http.MethodGet, "/v1/sessions?"+query.Encode(), &page); err != nil {
			return nil, err
		}
		for _, raw := range page.Sessions {
			s := Session{Raw: raw}
			if json.Unmarshal(raw, &s) != nil {
				return nil, c.strangerError()
			}
			sessions = append(sessions, s)
		}
		switch page.NextCursor {
		case "":
			return sessions, nil
		case query.Get("cursor"):
			return nil, errors.New("the daemon sent the same page of sessions twice")
		}
		query.Set("cursor", page.NextCursor)
	}
}

// Delete removes a session. It succeeds if there is none.
func (c *Client) Delete(ctx context.Context, thread string) error {
	path, err := sessionPath(thread)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodDelete, path, nil)
}

// DeleteLabelled removes the sessions that have all of the key=value labels, and counts them.
func (c *Client) DeleteLabelled(ctx context.Context, labels []string) (int, error) {
	if len(labels) == 0 {
		return 0, errors.New("at least one label is needed")
	}
	var reply struct {
		Deleted int `json:"deleted"`
	}
	err := c.call(ctx, http.MethodDelete, "/v1/sessions?"+url.Values{"label": labels}.Encode(), &reply)
	return reply.Deleted, err
}

// Restart gives a session a new kernel. It is not sent again after a lost
// connection, as a second restart could wipe newer variables.
func (c *Client) Restart(ctx context.Context, thread string) error {
	path, err := sessionPath(thread)
	if err != nil {
		return err
	}
	return c.retry(ctx, isBusy, func() error { return c.callOnce(ctx, http.MethodPost, path+"/restart", &Session{}) })
}
