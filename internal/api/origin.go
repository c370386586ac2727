package api

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// AdmitOrigin refuses the pages of other sites, unless the operator has listed them.
func (s *Server) AdmitOrigin(w http.ResponseWriter, r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	// The replica that a request is forwarded to must not add the headers again.
	r.Header.Del("Origin")
	w.Header().Add("Vary", "Origin")
	if slices.Contains(s.Origins, strings.ToLower(origin)) {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "Location, Retry-After, "+RequestIDHeader)
		return nil
	}
	if page, err := url.Parse(origin); err == nil && page.Host != "" && strings.EqualFold(page.Host, r.Host) {
		return nil
	}
	return NewProblem(http.StatusForbidden, "origin_not_allowed", "Pages of %.100q may not call this daemon. --allow-origin admits one.", origin)
}
