package client

import (
	"context"
	"net/http"
	"net/url"
)

// Variables lists what a session's cells have defined.
type Variables struct {
	Variables []struct {
		Name  string  `json:"name"`
		Type  string  `json:"type"`
		Size  *int64  `json:"size"`
		Shape []int64 `json:"shape"`
	} `json:"variables"`
	Truncated bool `json:"truncated"`
}

// Variables waits for the session's running cell, if it has one.
func (c *Client) Variables(ctx context.Context, thread string) (variables Variables, err error) {
	path, err := sessionPath(thread)
	if err == nil {
		err = c.call(ctx, http.MethodGet, path+"/variables", &variables)
	}
	return variables, err
}

// Listing is a directory of a session.
type Listing struct {
	Path    string `json:"path"`
	Entries []struct {
		Name string `json:"name"`
		Type string `json:"type"`
		Size int64  `json:"size"`
	} `json:"entries"`
	Truncated bool `json:"truncated"`
}

// ListDirectory takes an empty directory to mean /workspace.
func (c *Client) ListDirectory(ctx context.Context, thread, directory string) (listing Listing, err error) {
	path, err := sessionPath(thread)
	if err == nil {
		err = c.call(ctx, http.MethodGet, path+"/directory?"+url.Values{"path": {directory}}.Encode(), &listing)
	}
	return listing, err
}

// SignInLink returns an address of the dashboard that signs one browser in, for
// a short time. A thread, unless it is empty, is the one that the page shows.
func (c *Client) SignInLink(ctx context.Context, thread string) (string, error) {
	var reply struct {
		Token string `json:"token"`
	}
	if err := c.call(ctx, http.MethodPost, "/sign-in/tokens", &reply); err != nil {
		return "", err
	}
	if reply.Token == "" {
		return "", c.strangerError()
	}
	fragment := url.Values{"token": {reply.Token}}
	if thread != "" {
		fragment.Set("session", thread)
	}
	return c.opts.URL + "/#" + fragment.Encode(), nil
}
