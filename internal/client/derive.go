package client

import "net/http"

// WithKey returns a client that shares c's connections and sends another key.
func (c *Client) WithKey(key string) *Client {
	derived := *c
	derived.opts.Key = key
	return &derived
}

// WithTransport returns a client like c whose requests go through transport.
func (c *Client) WithTransport(transport http.RoundTripper) *Client {
	derived, httpClient := *c, *c.http
	httpClient.Transport = transport
	derived.http = &httpClient
	return &derived
}
